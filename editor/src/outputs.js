// Takes underlines from a notebook's outputs to the editors of its cells. Outputs are their only
// store, so they are saved and cleared with them. magics/underlines.py describes the data.

import { ViewPlugin } from "@codemirror/view";

import { forget, offer, underlining } from "./underlines.js";

const KEY = "kaio_nb.underlines";
const SETTLE_MS = 30;

// By a cell's model. Its editors come later, and there is one in each view of the notebook.
const links = new WeakMap();

function linkOf(cell) {
  if (!links.has(cell)) links.set(cell, { offered: [], views: new Set() });
  return links.get(cell);
}

function send(cell, effects) {
  for (const view of linkOf(cell).views) view.dispatch({ effects });
}

/** The extension for one cell's editor. */
export function followOutputs(cell) {
  const { views, offered } = linkOf(cell);
  const plugin = ViewPlugin.define((view) => {
    views.add(view);
    return { destroy: () => views.delete(view) };
  });
  return [underlining(offered), plugin];
}

export function watchOutputs(notebook) {
  const watched = new WeakSet();
  let timer = null;

  function schedule() {
    timer ??= setTimeout(refresh, SETTLE_MS);
  }

  function watch(cell) {
    watched.add(cell);
    cell.outputs.changed.connect(schedule);
    cell.sharedModel.changed.connect((_, change) => {
      // Once an edited kernel has run, what other cells found was in its old version.
      if (change.executionCountChange) queueMicrotask(() => send(cell, forget.of(null)));
    });
  }

  function refresh() {
    timer = null;
    if (notebook.isDisposed) return;
    const cells = [...notebook.cells].filter((cell) => cell?.type === "code");
    const held = cells.map(underlinesIn);
    const forOthers = held.flat().filter((underline) => !underline.own);
    cells.forEach((cell, index) => {
      if (!watched.has(cell)) watch(cell);
      const offered = [...held[index].filter((underline) => underline.own), ...forOthers];
      if (JSON.stringify(offered) !== JSON.stringify(linkOf(cell).offered)) {
        linkOf(cell).offered = offered;
        send(cell, offer.of(offered));
      }
    });
  }

  notebook.cells.changed.connect(schedule);
  schedule();
}

function underlinesIn({ outputs }) {
  const lists = Array.from({ length: outputs.length }, (_, i) => outputs.get(i).metadata[KEY]);
  return lists.flat().filter((underline) => typeof underline?.text === "string");
}
