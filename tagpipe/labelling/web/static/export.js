// Export: the same files as `tagpipe label` writes.

import { address, ask, say } from "./api.js";
import { h, put, table } from "./dom.js";

const FILES = {
  "predictions.csv": "Every text's label and confidence, and whether it is accepted",
  "labels.csv": "The labels that were given, with their sources",
  "review.csv": "The texts that are not accepted",
  "probabilities.csv": "Every text's probability of every class",
  "suspects.csv": "Given labels that may be wrong",
  "to-label.csv": "The texts to label next",
  "to-audit.csv": "The random texts that the audit still asks for",
  "classes.csv": "The classes and their descriptions",
  "groups.csv": "Every text's group",
  "report.html": "The report, as a page of its own",
  "label.json": "The summary, for programs",
};

export function exportFiles(root) {
  const result = h("div");
  const button = h("button", { class: "primary", onclick: write }, "Write the files");

  async function write() {
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    put(result, h("p", { class: "quiet" }, "Fitting and writing…"));
    try {
      const { folder, files, warnings } = await ask("export");
      const rows = Object.entries(FILES).filter(([name]) => files.includes(name));
      put(
        result,
        warnings.map((warning) => h("p", { class: "warning" }, warning)),
        h("p", {}, "They are in ", h("code", {}, folder), ". Follow a link to download a copy."),
        table(["File", "Content"], rows.map(([name, content]) => [h("a", { href: address(`/files/${name}`), download: name }, name), content])),
      );
      say(`Wrote ${rows.length} files`);
    } catch (error) {
      put(result, h("p", { class: "warning", role: "alert" }, `The export failed. ${error.message}`));
      throw error;
    } finally {
      button.ariaDisabled = "false";
    }
  }

  const note = "Your answers are saved already. This writes the predictions and the other tables into the project's folder, as stopping the server does.";
  put(root, h("section", { class: "panel narrow" }, h("h2", {}, "Export"), h("p", {}, note), button, result));
}
