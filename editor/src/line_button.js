// An output's <button data-kaio-line="%%kernel ..."> writes that line into its cell. A widget's
// callback cannot, since only the reply to a cell's run carries `set_next_input`.

import { magicOf } from "./detect.js";

export function watchLineButtons(notebooks) {
  document.body.classList.add("kaio-editor"); // so that CSS can show the button only here
  document.addEventListener("click", ({ target }) => {
    const button = target.closest?.(".jp-OutputArea button[data-kaio-line]");
    if (!button || !/^%%kernel( .*)?$/.test(button.dataset.kaioLine)) return;
    const holds = (widget) => widget.node.contains(button);
    const cell = notebooks.find(holds)?.content.widgets.find(holds);
    if (cell && !cell.readOnly) write(cell, button.dataset.kaioLine);
  });
}

function write(cell, line) {
  const text = cell.model.sharedModel;
  const magic = magicOf(text.getSource());
  if (magic?.name !== "kernel") return;
  text.undoManager?.stopCapturing(); // It is one step of undo, apart from any typing.
  text.updateSource(magic.from, magic.to, line);
  text.undoManager?.stopCapturing();
  cell.editor?.focus();
  cell.editor?.setCursorPosition(cell.editor.getPositionAt(magic.from + line.length));
}
