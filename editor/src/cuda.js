// What CUDA adds to C++: qualifiers, built-in names and launches.

import { highlightingFor, syntaxTree } from "@codemirror/language";
import { Prec } from "@codemirror/state";
import { Decoration, ViewPlugin } from "@codemirror/view";
import { tags } from "@lezer/highlight";

const QUALIFIER =
  /\b__(?:global|device|host|shared|constant|managed|restrict|forceinline|noinline|grid_constant)__\b/;
const ATTRIBUTE = /\b__(?:launch_bounds|align|cluster_dims|maxnreg)__\b/;
const BUILT_IN = /\b(?:threadIdx|blockIdx|blockDim|gridDim|warpSize|atomic[A-Z]\w*|__[a-z]\w*)\b/;

const BEFORE_COMMENT = /^(?:"(?:[^"\\]|\\.)*"|[^"])*?(?=\/\/)/;

const NOT_CPP = new RegExp(`${QUALIFIER.source}|${ATTRIBUTE.source} *\\([^()\\n]*\\)`, "g");
const WORDS = new RegExp(`(${QUALIFIER.source}|${ATTRIBUTE.source})|${BUILT_IN.source}`, "g");

/** Text of the same length that the C++ grammar accepts. A launch becomes a call of a call. */
export function asCpp(text) {
  return text
    .replace(NOT_CPP, (found) => " ".repeat(found.length))
    .replace(/<<<([^;"/]*?(?:\/(?![/*])[^;"/]*?)*)>>>/g, "(  $1  )");
}

function decorate({ state, viewport }) {
  const marks = [];
  for (const found of state.sliceDoc(viewport.from, viewport.to).matchAll(WORDS)) {
    const from = viewport.from + found.index;
    const style = highlightingFor(state, [found[1] ? tags.keyword : tags.atom]);
    if (style && !/Comment|String/.test(syntaxTree(state).resolveInner(from, 1).name)) {
      marks.push(Decoration.mark({ class: style }).range(from, from + found[0].length));
    }
  }
  // The grammar takes all the rest of a directive's line as one token.
  const comment = highlightingFor(state, [tags.comment]);
  const enter = ({ name, from, to }) => {
    const code = name === "PreprocArg" && BEFORE_COMMENT.exec(state.sliceDoc(from, to));
    if (code && comment) {
      marks.push(Decoration.mark({ class: comment }).range(from + code[0].length, to));
    }
  };
  syntaxTree(state).iterate({ ...viewport, enter });
  return Decoration.set(marks, true);
}

// The highest precedence makes the innermost element, whose colour is the one that shows.
export const cudaWords = Prec.highest(
  ViewPlugin.define(
    (view) => ({
      marks: decorate(view),
      update({ state, startState, viewportChanged }) {
        if (viewportChanged || syntaxTree(state) !== syntaxTree(startState)) {
          this.marks = decorate(view);
        }
      },
    }),
    { decorations: (plugin) => plugin.marks },
  ),
);
