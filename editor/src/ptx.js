// PTX, for which CodeMirror has no package. An opcode is known by its place in a statement.

import { StreamLanguage } from "@codemirror/language";

const TYPE = /^\.(?:[subf]\d+(?:x\d)?|bf16(?:x2)?|tf32|e\dm\d(?:x\d)?|pred|v[248])\b/;
const SPECIAL = /^%(?:n?(?:tid|ctaid|warpid|smid)|laneid|lanemask_\w+|clock(?:64)?)\b(?:\.[xyz])?/;
const NUMBER = /^(?:0[xfd][\da-f]+|0b[01]+|\d+\.?\d*(?:e[+-]?\d+)?)u?/i;
const NAME = /^[\w$%]+/;

function token(stream, state) {
  // These directives have no semicolon, and end with their line.
  if (stream.sol() && state.place === "directive") state.place = "start";
  if (state.inComment || stream.match("/*")) {
    state.inComment = !stream.match(/^.*?\*\//);
    if (state.inComment) stream.skipToEnd();
    return "comment";
  }
  if (stream.eatSpace()) return null;
  if (stream.match(/^\/\/.*/)) return "comment";
  if (stream.match(/^"(?:[^"\\]|\\.)*"?/)) return "string";
  if (stream.match(/^@!?[\w$%]*/)) return "operator";
  if (stream.match(TYPE)) return "typeName";
  if (stream.match(/^\.\w+(?:::\w+)*/)) {
    if (state.place === "start") state.place = "directive";
    return state.place === "directive" ? "propertyName" : "keyword";
  }
  if (stream.match(SPECIAL)) return "atom";
  if (stream.match(NUMBER)) return "number";
  if (stream.match(NAME)) {
    if (state.place !== "start" || stream.current()[0] === "%") return "variableName";
    if (stream.match(/^\s*:/)) return "labelName";
    state.place = "instruction";
    return "keyword";
  }
  const character = stream.next();
  if ("{(".includes(character)) state.depth++;
  if ("})".includes(character)) state.depth = Math.max(0, state.depth - 1);
  if (character === ";" || (character === "{" && state.place === "directive")) {
    state.place = "start";
  }
  return "{}()[]".includes(character) ? "bracket" : null;
}

export const ptx = StreamLanguage.define({
  name: "ptx",
  startState: () => ({ place: "start", depth: 0, inComment: false }),
  token,
  indent(state, after, { unit }) {
    if (state.inComment) return null;
    return Math.max(0, state.depth - /^(?:[})]|[\w$]+:)/.test(after)) * unit;
  },
  languageData: {
    commentTokens: { line: "//", block: { open: "/*", close: "*/" } },
    indentOnInput: /^\s*(?:[})]|[\w$]+:)$/,
  },
});
