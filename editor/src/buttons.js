// Works the buttons in outputs that a widget's callback cannot.

import { magicOf } from "./detect.js";

export function watchButtons(notebooks) {
  document.body.classList.add("kaio-editor"); // so that CSS can show the buttons only here
  document.addEventListener("click", ({ target }) => {
    if (target.matches?.(".jp-OutputArea button[data-kaio-press]")) press(target);
    const button = target.closest?.(".jp-OutputArea button[data-kaio-line]");
    if (!button || !/^%%kernel( .*)?$/.test(button.dataset.kaioLine)) return;
    const holds = (widget) => widget.node.contains(button);
    const cell = notebooks.find(holds)?.content.widgets.find(holds);
    if (cell && !cell.readOnly) write(cell, button.dataset.kaioLine);
  });
}

// A saved output's button stands for the widget with that label. Alike ones pair off in order.
function press(button) {
  const area = button.closest(".jp-OutputArea");
  const label = button.dataset.kaioPress;
  const buttons = [...area.querySelectorAll("button")];
  const own = buttons.filter((b) => b.dataset.kaioPress === label);
  const live = buttons.filter((b) => b.closest(".kn-shows") && b.textContent.trim() === label);
  const twin = live[own.indexOf(button)] ?? live[0];
  twin?.click();
  // The page that it opens is not there yet, so the notebook may be too short to scroll that far.
  const strip = twin?.closest(".kn-controls").querySelector(".kn-strip");
  for (const delay of [0, 600]) setTimeout(() => strip?.scrollIntoView(), delay);
}

// Only the reply to a cell's run can carry `set_next_input`.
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
