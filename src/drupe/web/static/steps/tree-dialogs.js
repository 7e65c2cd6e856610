// The dialogs of the Trees step: how directories are read, and renaming.

import { getJson } from "../api.js";
import { showDialog } from "../controls.js";
import { h, setText } from "../dom.js";
import { createLabeledField } from "../fields.js";
import { t } from "../i18n.js";
import { DEFAULT_BLOCK_NAME, formatTreeName } from "../labels.js";
import { submitEdit } from "../outbox.js";

const getFieldLabels = () => ({ block: t("Block"), row: t("Row"), tree: t("Tree") });

/** Show how the directories of the unassigned files will be read, let the user change that, and assign the files. */
export async function showDirectoryDialog() {
  const layouts = await getJson("/work/assign/by-folders");
  const content = h("div", {}, layouts.map(createLayoutEditor));
  if (!(await showDialog(t("What does each folder name?"), content, t("Use these names"), "primary"))) return;
  await submitEdit("POST", "/work/assign/by-folders", { layouts: layouts.map(({ roles }) => roles) });
}

/** The editor modifies `roles` in place. */
function createLayoutEditor({ roles, example, file_count: fileCount }) {
  const preview = h("b", { role: "status" });

  function renderPreview() {
    const readLabel = (field) => example.filter((_, level) => roles[level] === field).join(" ");
    const name = { block: readLabel("block"), row: readLabel("row"), tree: readLabel("tree") };
    setText(preview, name.tree ? formatTreeName(name) : t("Left without a tree"));
  }

  const fields = example.map((directoryName, level) => {
    const options = Object.entries({ "": t("Ignore"), ...getFieldLabels() }).map(([value, label]) =>
      h("option", { value, selected: value === roles[level] }, label),
    );
    const select = h("select", { "aria-label": directoryName }, options);
    select.onchange = () => {
      roles[level] = select.value;
      renderPreview();
    };
    return createLabeledField(directoryName, select);
  });
  renderPreview();
  const caption = h("p.muted", {}, t("Files like {0}: {1}", `${example.join("/")}/…`, fileCount));
  return h(".directory-layout", {}, caption, h(".field-row", {}, fields), preview);
}

/** Ask for the new labels of a block, if `name` is `{block}`, or of a tree, if it is `{block, row, tree}`. */
export async function showRenameDialog(name) {
  const inputs = Object.entries(name).map(([field, label]) => {
    const value = field === "block" && label === DEFAULT_BLOCK_NAME ? "" : label;
    return [field, h("input", { type: "text", value })];
  });
  const fields = inputs.map(([field, input]) => createLabeledField(getFieldLabels()[field], input));
  if (!(await showDialog(t("Rename"), h(".field-row", {}, fields), t("Rename"), "primary"))) return;
  const newName = Object.fromEntries(inputs.map(([field, input]) => [field, input.value]));
  await submitEdit("POST", `/work/rename/${"tree" in name ? "tree" : "block"}`, { old: name, new: newName });
}
