// The controls, progress and result of training in the app.

import { createButton } from "../controls.js";
import { h, setText } from "../dom.js";
import { createLabeledField } from "../fields.js";
import { t } from "../i18n.js";
import { submitEdit } from "../outbox.js";
import { getSelectedModel, state } from "../state.js";

const DURATIONS_MINUTES = [5, 15, 60];

/**
 * Create the panel.
 * @returns {{element: HTMLElement, render: () => void}}
 */
export function createTrainingPanel() {
  const options = DURATIONS_MINUTES.map((minutes) => h("option", { value: minutes }, t("{0} minutes", minutes)));
  const durationSelect = h("select", {}, options);
  const durationField = createLabeledField(t("Train for"), durationSelect);
  const startTraining = () => submitEdit("POST", "/work/training", { minutes: Number(durationSelect.value) });
  const selectModel = () => submitEdit("PUT", "/work/model", { name: state.training.model_name });
  const startButton = createButton(t("Train a model"), startTraining, { variant: "primary", icon: "sprout" });
  const cancelButton = createButton(t("Cancel"), () => submitEdit("DELETE", "/work/training"));
  const selectButton = createButton(t("Count with it"), selectModel, { variant: "primary", icon: "check" });
  const checkedText = h("p");
  const statusText = h("p.training-status", { role: "status" });
  const progressBar = h("progress", { "aria-label": t("Progress") });
  const actions = h(".actions.bottom", {}, selectButton, durationField, startButton, cancelButton);

  function render() {
    const { phase, progress, model_name: modelName, min_tree_count: minTreeCount } = state.training;
    const checkedCount = state.files.filter((file) => file.is_checked && !file.fault && !file.region).length;
    const isRunning = phase === "running";
    setText(
      checkedText,
      t("Photos checked: {0}. Training needs those of {1} trees or more.", checkedCount, minTreeCount),
    );
    setText(statusText, formatStatus(state.training));
    progressBar.value = progress;
    progressBar.hidden = cancelButton.hidden = !isRunning;
    startButton.hidden = durationField.hidden = isRunning;
    startButton.disabled = checkedCount < minTreeCount || !getSelectedModel();
    selectButton.hidden = !state.models.own.includes(modelName) || modelName === getSelectedModel();
  }
  return { element: h(".training-panel", {}, checkedText, statusText, progressBar, actions), render };
}

function formatStatus({ phase, error, test_image_count, error_before, error_after, model_name }) {
  if (phase === "running") return t("Training… You can go on working, or close this page.");
  if (phase === "failed") return t("Training failed: {0}", error);
  if (phase === "idle") return "";
  const comparison = t(
    "On {0} checked photos that were held out, the count was off by {1} fruit a photo before, and by {2} after.",
    test_image_count,
    error_before.toFixed(1),
    error_after.toFixed(1),
  );
  const verdict = model_name
    ? t("The new model is {0}.", model_name)
    : t("The new model is no better, and was discarded. Check more photos, or train for longer.");
  return `${comparison} ${verdict}`;
}
