// Decides a cell's language, as kaio_nb/cell/parse.py and kaio_nb/frontends/__init__.py do.
// tests/browser/test_editor.py holds the two to the same answers.

// Comments may stand above our own magics, but only blank lines above IPython's.
const OUR_MAGIC =
  /^\ufeff?(?:[^\S\n]*(?:(?:#|\/\/).*)?\n)*[^\S\n]*(%%(kernel|(?:kaio_)?cuda(?:_group_save)?)\b(.*))/;
const WRITEFILE = /^\s*(%%(writefile|file)\b(.*))/;
const BY_SUFFIX = [
  ["cuda", /\.(cu|cuh|c|cpp|h|hpp)["']?(\s|$)/],
  ["rust", /\.rs["']?(\s|$)/],
  ["ptx", /\.ptx["']?(\s|$)/],
];
export const IN_PYTHON = ["python", "triton"];
const LANGUAGES = [...IN_PYTHON, "cuda", "rust", "ptx"];
const LANG_OPTION = /\s--lang[\s=]+["']?(\w+)|#.*|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"/g;

const pattern = (flags, ...parts) => new RegExp(parts.map((part) => part.source).join(""), flags);
const atLineStart = (...parts) => pattern("m", /^[ \t]*/, ...parts);
const either = (...parts) => new RegExp(`(?:${parts.map((part) => part.source).join("|")})`);

const DIRECTIVE = /(?:[ \t]*(?:include[ \t]*[<"]|define[ \t]+[A-Z_]|pragma[ \t])|define[ \t])/;
const NAME = /[\w\xa1-\uffff]+/;
const RUST_ITEM = either(
  /use\s+\w+::/,
  pattern("", /((const|unsafe)\s+)*fn\s+/, NAME, /\s*[(<]/),
  pattern("", /(const|static)\s+/, NAME, /\s*:(?!:)/),
  /struct\s+\w+\s*\{\s*(pub\s+)?(?!public|private|protected)\w+\s*:(?!:)/,
);
const C_ITEM = /(typedef|constexpr|const|using|namespace|struct|union|enum|static|inline|extern)/;
// What marks a language in code that has no comments or strings, the surest first.
const MARKS = [
  ["ptx", atLineStart(/\.(version\s+\d|target\s+sm_|visible\s+\.|entry\s+[\w$%])/)],
  ["cuda", /(^|[^\w.])__(global|device|constant)__\b/],
  ["triton", atLineStart(/@[ \t]*triton\.jit\b/)],
  ["python", atLineStart(/def\s+/, NAME, /\s*[(\[]/)],
  ["cuda", atLineStart(/#/, DIRECTIVE)],
  ["rust", atLineStart(either(/#!?\[/, pattern("", /(pub(\(\w+\))?\s+)?/, RUST_ITEM)))],
  ["cuda", atLineStart(either(/template\s*</, pattern("", C_ITEM, /[ \t]+\w/)))],
];
// The comments and strings of all the languages.
const NOT_CODE = pattern(
  "gs",
  either(
    /\/\/[^\n]*|\/\*.*?(?:\*\/|$)/,
    new RegExp(`#(?!!?\\[|${DIRECTIVE.source})[^\\n]*`),
    /\\.|""".*?(?:"""|$)|'''.*?(?:'''|$)/,
    /\bR"(?<mark>\w{0,16})\(.*?(?:\)\k<mark>"|$)/,
    /"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\\n])*'/,
  ),
);

/** The cell's magic, if it is one that may hold a kernel. Its line runs `from` and `to` there. */
export function magicOf(text) {
  const found = OUR_MAGIC.exec(text) ?? WRITEFILE.exec(text);
  if (!found) return null;
  const [{ length: to }, line, name, options] = found;
  return { name, options, from: to - line.length, to };
}

/** `python` is a Lezer parser. `before` is the cell's language until this edit. */
export function languageOf(text, python, before) {
  const magic = magicOf(text);
  if (!magic) return "python";
  if (magic.name.includes("cuda")) return "cuda";
  if (magic.name !== "kernel") {
    return BY_SUFFIX.find(([, suffix]) => suffix.test(magic.options))?.[0] ?? "python";
  }
  const given = [...magic.options.matchAll(LANG_OPTION)].filter((found) => found[1]).pop()?.[1];
  if (LANGUAGES.includes(given)) return given;

  const body = clean(text.slice(magic.to));
  const marked = markIn(body);
  if (IN_PYTHON.includes(marked)) return marked;
  if (isPython(body, python)) return "python";
  if (marked) return marked;
  // This cannot run as it stands. It may be half typed, or commented out and due to come back.
  if (!IN_PYTHON.includes(before) && /^\s*[^\s#]/m.test(body)) return before;
  return /^\s*\/[/*]/.test(body) ? (markIn(body.replace(/\/[/*]/g, "")) ?? "cuda") : "python";
}

function clean(text) {
  return text
    .replace(/[\ufeff\u200b\u2060]/g, "")
    .replace(/[^\S\n\t]/g, " ")
    .replace(/^(\s*)```[\w+]* *(\n.*\n) *```\s*$/s, "$1$2");
}

function markIn(text) {
  const code = text.replace(NOT_CODE, (found) => (/^"(?!"")/.test(found) ? '"' : " "));
  return MARKS.find(([, mark]) => mark.test(code))?.[0];
}

/** To Python a C macro is a comment, and the lines that continue it may be statements. */
function isPython(text, python) {
  const indent = /^[ \t]*(?=\S)/m.exec(text)?.[0] ?? "";
  let tree;
  try {
    tree = python.configure({ strict: true }).parse(text.replaceAll(`\n${indent}`, "\n") + "\n");
  } catch {
    return false;
  }
  return tree.topNode.getChild(text.includes("\\\n") ? "FunctionDefinition" : "Statement") !== null;
}
