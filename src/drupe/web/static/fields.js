// Form fields that save through the outbox.

import { h, setText } from "./dom.js";
import { t } from "./i18n.js";
import { addEdit, commitDrafts, findEdit } from "./outbox.js";

export const INTEGER_INPUT = { inputmode: "numeric" };
export const DECIMAL_INPUT = { inputmode: "decimal" };

let fieldCount = 0;

/** Create a label around `control`. */
export const createLabeledField = (label, control) => h("label.field", {}, h("span", {}, label), control);

/**
 * Create a checkbox that saves `{is_on}` to /work/`path`.
 * @returns {{element: HTMLElement, render: (isStored: boolean, isRelevant: boolean) => void}} An unchecked box is
 *   hidden unless `isRelevant`.
 */
export function createAutosaveCheckbox(label, path) {
  const input = h("input", { type: "checkbox" });
  const element = h("label.checkbox", {}, input, label);
  input.onchange = () =>
    addEdit({ method: "PUT", path: `/work/${path}`, body: { is_on: input.checked }, target: path });
  return {
    element,
    render(isStored, isRelevant) {
      input.checked = findEdit(path)?.body.is_on ?? isStored;
      element.hidden = !isRelevant && !input.checked;
    },
  };
}

/**
 * Create a text field. Each keystroke is stored on the device, and the text is sent on Enter or blur.
 * Text that the server rejects stays in the field, with the error.
 * @param {string} label
 * @param {string} path The route under /work, which receives `{...identifiers, file, text}` by PUT.
 * @param {object} [identifiers] Select the tree or block.
 * @param {object} [inputAttributes]
 * @returns {{element: HTMLElement, render: (value: *, hintText?: string, fileId?: number) => void}} `render` shows
 *   the stored value, unless the outbox has a newer one. `fileId` finds the tree or block if it is renamed meanwhile.
 */
export function createAutosaveField(label, path, identifiers = {}, inputAttributes = {}) {
  const target = JSON.stringify([path, identifiers]);
  const errorText = h("small.error", { id: `error-${++fieldCount}`, role: "alert" });
  const input = h("input", { type: "text", autocomplete: "off", "aria-describedby": errorText.id, ...inputAttributes });
  const hint = h("small.muted");
  let file;

  input.oninput = () => {
    const body = { ...identifiers, file, text: input.value };
    addEdit({ method: "PUT", path: `/work/${path}`, body, target, isField: true, status: "draft" });
  };
  input.onblur = commitDrafts;
  input.onkeydown = (event) => void (event.key === "Enter" && commitDrafts());
  return {
    element: h(".field", {}, h("label", {}, h("span", {}, label), input), errorText, hint),
    render(value, hintText = "", fileId = undefined) {
      const edit = findEdit(target);
      const text = edit?.body.text ?? String(value ?? "");
      file = fileId;
      if (input.value !== text) input.value = text;
      input.ariaInvalid = String(Boolean(edit?.error));
      setText(errorText, edit?.error ? t("Not saved: {0}", edit.error) : "");
      setText(hint, hintText);
    },
  };
}
