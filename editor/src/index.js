// The plugin for JupyterLab 4 and Notebook 7.

import {
  EditorExtensionRegistry,
  IEditorExtensionRegistry,
  IEditorLanguageRegistry,
} from "@jupyterlab/codemirror";
import { INotebookTracker } from "@jupyterlab/notebook";

import { watchButtons } from "./buttons.js";
import { followLanguage, registerLanguages } from "./languages.js";
import { followOutputs, watchOutputs } from "./outputs.js";

export default {
  id: "kaio-nb-editor:plugin",
  description: "Edits kernel cells in their own language, and underlines errors and findings.",
  autoStart: true,
  requires: [IEditorExtensionRegistry, IEditorLanguageRegistry],
  optional: [INotebookTracker],
  activate(app, extensions, languages, notebooks) {
    registerLanguages(languages);
    extensions.addExtension({
      name: "kaio-nb-editor",
      factory: ({ model }) =>
        model.sharedModel.cell_type === "code"
          ? EditorExtensionRegistry.createImmutableExtension([
              followLanguage(languages),
              followOutputs(model),
            ])
          : null,
    });
    if (notebooks) {
      notebooks.forEach((panel) => watchOutputs(panel.model));
      notebooks.widgetAdded.connect((_, panel) => watchOutputs(panel.model));
      watchButtons(notebooks);
    }
  },
};
