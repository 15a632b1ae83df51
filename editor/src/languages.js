// Puts a cell's own language in front of the notebook's. C++ and Rust are JupyterLab's copies.

import {
  HighlightStyle,
  Language,
  LanguageSupport,
  syntaxHighlighting,
} from "@codemirror/language";
import { Compartment, EditorState, Prec } from "@codemirror/state";
import { Decoration, EditorView, ViewPlugin } from "@codemirror/view";
import { Parser } from "@lezer/common";
import { tags } from "@lezer/highlight";

import { asCpp, cudaWords } from "./cuda.js";
import { IN_PYTHON, languageOf, magicOf } from "./detect.js";
import { ptx } from "./ptx.js";

// JupyterLab gives types no colour.
const typeColour = syntaxHighlighting(
  HighlightStyle.define([{ tag: tags.typeName, color: "var(--jp-mirror-editor-builtin-color)" }]),
);

/** With these, .cu and .ptx files and Markdown's code blocks have colours too. */
export function registerLanguages(registry) {
  const cuda = async () => {
    const { support } = await registry.getLanguage("text/x-c++src");
    return new LanguageSupport(rewritten(support.language, asCpp, "cuda"), cudaWords);
  };
  const specs = [
    { name: "CUDA", mime: "text/x-cuda", extensions: ["cu", "cuh"], load: cuda },
    { name: "PTX", mime: "text/x-ptx", extensions: ["ptx"], support: new LanguageSupport(ptx) },
  ];
  for (const spec of specs) {
    if (!registry.findByName(spec.name) && !registry.findByMIME(spec.mime)) {
      registry.addLanguage({ displayName: spec.name, ...spec });
    }
  }
}

/** The extension for one cell's editor. It loads no grammar until a cell needs it. */
export function followLanguage(registry) {
  const compartment = new Compartment();
  let current = "python";

  async function follow(view) {
    if (current === "python" && !magicOf(view.state.doc.toString())) return;
    const python = (await registry.getLanguage("text/x-python")).support.language.parser;
    const name = languageOf(view.state.doc.toString(), python, current);
    if (name === current) return;
    current = name;
    const spec = !IN_PYTHON.includes(name) && (await registry.getLanguage(name));
    if (name === current) {
      view.dispatch({ effects: compartment.reconfigure(spec ? inCell(spec.support, name) : []) });
    }
  }

  const plugin = ViewPlugin.define((view) => {
    follow(view);
    return { update: (update) => update.docChanged && follow(view) };
  });
  return [Prec.high(compartment.of([])), plugin];
}

function inCell({ language, support }, name) {
  const withoutMagic = (text) => {
    const end = magicOf(text)?.to ?? 0;
    return text.slice(0, end).replace(/[^\n]/g, " ") + text.slice(end);
  };
  // In Rust and PTX an apostrophe has no partner.
  const brackets = ["(", "[", "{", '"', ...(name === "cuda" ? ["'"] : [])];
  const data = EditorState.languageData.of((state, position) => {
    // IPython reads the magic's line. So a whole cell that is commented out is a Python comment.
    const isMagic = position <= magicOf(state.doc.toString())?.to;
    return [{ closeBrackets: { brackets } }, isMagic ? { commentTokens: { line: "#" } } : {}];
  });
  return [data, rewritten(language, withoutMagic, name), support, typeColour, magicColour];
}

const magicColour = EditorView.decorations.compute(["doc"], (state) => {
  const magic = magicOf(state.doc.toString());
  const mark = Decoration.mark({ class: "kaio-magic" });
  return Decoration.set(magic ? mark.range(0, magic.to) : []);
});

/** `language`, whose parser is shown other text of the same length. */
function rewritten(language, rewrite, name) {
  class Rewriting extends Parser {
    createParse(input, fragments, ranges) {
      return language.parser.startParse(rewrite(input.read(0, input.length)), fragments, ranges);
    }
  }
  // In JupyterLab 4.0, a stream language's indentation is in its extension.
  return new Language(language.data, new Rewriting(), [language.extension], name);
}
