// Draws one editor's underlines. Each moves with its line, and hides while that line is changed.

import { StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView, hoverTooltip } from "@codemirror/view";

/** Gives all the underlines that may belong to this cell. */
export const offer = StateEffect.define();
/** Drops what is known from earlier versions of the text. */
export const forget = StateEffect.define();

// Each entry has an `underline`, and a `position` in its line once it has been found in this cell.
const entries = StateField.define({
  create: () => [],
  update(known, { docChanged, changes, effects, newDoc }) {
    let next = known;
    if (docChanged) {
      next = next.map(({ underline, position }) => ({
        underline,
        position: position === undefined ? position : changes.mapPos(position, 1),
      }));
    }
    for (const effect of effects) {
      if (effect.is(forget)) next = next.map(({ underline }) => ({ underline }));
      if (effect.is(offer)) {
        const old = new Map(next.map((entry) => [JSON.stringify(entry.underline), entry]));
        next = effect.value.map((underline) => old.get(JSON.stringify(underline)) ?? { underline });
      }
    }
    return next === known ? known : next.map((entry) => located(entry, newDoc));
  },
});

function located(entry, doc) {
  const { underline, position } = entry;
  if (rangeOf(entry, doc)) return entry;
  const numbers = [...doc.iterLines()].flatMap((text, i) =>
    text.trim() === underline.text ? [i + 1] : [],
  );
  const at = (number) => ({ underline, position: textStart(doc.line(number)) });
  if (numbers.includes(underline.line) && checksum(doc) === underline.cell) {
    return at(underline.line);
  }
  const isThisCell = underline.own || position !== undefined;
  return isThisCell && underline.unique && numbers.length === 1 ? at(numbers[0]) : entry;
}

function textStart(line) {
  return line.to - line.text.trimStart().length;
}

function rangeOf({ underline, position }, doc) {
  const line = position === undefined ? null : doc.lineAt(position);
  if (line?.text.trim() !== underline.text) return null;
  // Python counts code points, and JavaScript UTF-16 units.
  const offset = (column) => textStart(line) + [...underline.text].slice(0, column).join("").length;
  const [from, to] = [offset(underline.start), offset(underline.end)];
  return from < to ? { from, to, message: underline.message } : null;
}

function ranges(state) {
  return state.field(entries).flatMap((entry) => rangeOf(entry, state.doc) ?? []);
}

/** zlib's CRC-32. Browsers offer their own hashes only to pages that came by HTTPS. */
function checksum(doc) {
  let crc = ~0;
  for (const byte of new TextEncoder().encode(doc.toString().trimEnd())) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc >>> 0;
}

const mark = Decoration.mark({ class: "kaio-underline" });
const marks = EditorView.decorations.compute([entries], (state) => {
  const distinct = new Map(ranges(state).map(({ from, to }) => [`${from}-${to}`, [from, to]]));
  return Decoration.set(
    [...distinct.values()].map((range) => mark.range(...range)),
    true,
  );
});

const messages = hoverTooltip(
  (view, position) => {
    const here = ranges(view.state).filter(({ from, to }) => from <= position && position <= to);
    if (!here.length) return null;
    const dom = document.createElement("div");
    dom.className = "kaio-message";
    dom.textContent = [...new Set(here.map(({ message }) => message))].join("\n\n");
    return { pos: here[0].from, end: here[0].to, create: () => ({ dom, offset: { x: 0, y: 4 } }) };
  },
  { hideOnChange: true },
);

export function underlining(offered) {
  const initial = ({ doc }) => offered.map((underline) => located({ underline }, doc));
  return [entries.init(initial), marks, messages];
}
