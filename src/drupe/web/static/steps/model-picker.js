// The radio group that selects the detection model.

import { h, setChildren, skipIfUnchanged } from "../dom.js";
import { t } from "../i18n.js";
import { addEdit, findEdit } from "../outbox.js";
import { getSelectedModel, state } from "../state.js";

/** The keys are in display order. */
const getBundledModelLabels = () => ({
  litchi: t("Litchi"),
  mango: t("Mango"),
  apple: t("Apple"),
  cherry: t("Cherry"),
  pear: t("Pear"),
  orange: t("Orange"),
  coffee: t("Coffee"),
  tomato: t("Tomato"),
  mixed: t("Other fruit"),
});

/**
 * Create a radio group of the bundled and custom models. Selecting one recounts the workspace.
 * @returns {{element: HTMLElement, render: () => void}}
 */
export function createModelPicker() {
  const element = h(".model-options", { role: "radiogroup", "aria-label": t("Fruit") });
  const selectModel = (name) => addEdit({ method: "PUT", path: "/work/model", body: { name }, target: "model" });

  const createOption = (name, label, fruitIcon) =>
    h(
      "label.model-option",
      {},
      h("input", { type: "radio", name: "model", value: name, onchange: () => selectModel(name) }),
      h("i", { "data-fruit": fruitIcon }),
      h("span", {}, label),
    );

  const renderOptions = skipIfUnchanged(({ bundled: bundledNames, own: customNames }) => {
    const labels = getBundledModelLabels();
    const labeledNames = Object.keys(labels).filter((name) => bundledNames.includes(name));
    setChildren(
      element,
      [...new Set([...labeledNames, ...bundledNames])].map((name) => createOption(name, labels[name] ?? name, name)),
      customNames.map((name) => createOption(name, name, "custom")),
    );
  });

  function render() {
    renderOptions(state.models);
    const selectedName = findEdit("model")?.body.name ?? getSelectedModel();
    for (const input of element.querySelectorAll("input")) input.checked = input.value === selectedName;
  }
  return { element, render };
}
