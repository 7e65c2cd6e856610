// The Improve step: export the corrected images, fine-tune a model on them, and upload it.

import { sendRequest } from "../api.js";
import {
  createButton,
  createCard,
  createDownloadButton,
  createFilePicker,
  createHeading,
  showDialog,
} from "../controls.js";
import { h, setChildren, setText, skipIfUnchanged } from "../dom.js";
import { t } from "../i18n.js";
import { submitEdit } from "../outbox.js";
import { getSelectedModel, state } from "../state.js";
import { showToast } from "../toast.js";
import { createModelPicker } from "./model-picker.js";
import { createTrainingPanel } from "./training-panel.js";

/**
 * Create the Improve step.
 * @returns {import("../main.js").Step}
 */
export function createImproveStep() {
  const modelPicker = createModelPicker();
  const trainingPanel = createTrainingPanel();
  const datasetSummary = h("p");
  const trainCommand = h("pre", { tabindex: 0 });
  const removeButtons = h(".actions");
  const downloadButton = createDownloadButton(t("Labelled photos"), "/work/labels.zip", "drupe-labels.zip", "primary");
  const uploadPicker = createFilePicker(t("Add a model folder"), { webkitdirectory: true }, uploadModel, {
    icon: "folder",
  });
  const completenessNote = t("Correct each photo completely: a fruit with no ring teaches the model to miss it.");
  const manualSteps = h(
    ".numbered-cards",
    {},
    createCard(t("Download your corrections"), completenessNote, datasetSummary, downloadButton),
    createCard(
      t("Train a model"),
      t(
        "Unzip the download and run this beside it, on a computer with Drupe's training extra. It takes about five minutes.",
      ),
      trainCommand,
    ),
    createCard(
      t("Count with it"),
      t("Add the folder my-model. Your photos are counted again, and your corrections stay."),
      h(".actions", {}, uploadPicker),
    ),
  );
  const element = h(
    "div",
    {},
    createHeading(
      t("Teach Drupe your orchard"),
      t("If the model often misses your fruit, train it on the photos that you corrected."),
    ),
    state.setup.can_train && createCard(t("Train on this computer"), completenessNote, trainingPanel.element),
    h("details", { open: !state.setup.can_train }, h("summary", {}, t("Train on another computer")), manualSteps),
    createCard(t("Models"), null, modelPicker.element, removeButtons),
  );

  const renderRemoveButtons = skipIfUnchanged((names) => {
    const createRemoveButton = (name) =>
      createButton(t("Remove {0}", name), () => removeModel(name), { variant: "borderless", icon: "close" });
    setChildren(removeButtons, names.map(createRemoveButton));
  });

  const renderCommand = skipIfUnchanged((initialModel) => {
    const parts = ["drupe train drupe-labels", `--from ${initialModel}`, "--minutes 5", "--out my-model"];
    setChildren(trainCommand, parts.flatMap((part) => [" ", h("span", {}, part)]).slice(1));
  });

  function render() {
    const labeledFiles = state.files.filter(
      (file) => (file.corrections || file.is_checked) && !file.fault && !file.region,
    );
    const fruitCount = labeledFiles.reduce((sum, file) => sum + file.count, 0);
    setText(datasetSummary, t("Photos corrected or checked: {0} · fruit: {1}", labeledFiles.length, fruitCount));
    downloadButton.disabled = !labeledFiles.length;
    const candidates = [getSelectedModel(), ...state.classes];
    const initialModel = candidates.find((name) => state.models.bundled.includes(name)) ?? "mixed";
    renderCommand(initialModel);
    renderRemoveButtons(state.models.removable);
    trainingPanel.render();
    modelPicker.render();
  }
  return { element, render };
}

async function removeModel(name) {
  const isConfirmed = await showDialog(t("Remove this model from the work folder?"), h("p", {}, name), t("Remove"));
  if (isConfirmed) await submitEdit("DELETE", `/work/models?${new URLSearchParams({ name })}`);
}

/** Upload the model in a selected directory, and count with it. */
async function uploadModel(files) {
  const findFile = (name) => files.find((file) => file.webkitRelativePath.split("/").slice(1).join("/") === name);
  const cardFile = findFile("card.json");
  const onnxFile = findFile("model.onnx");
  if (!cardFile || !onnxFile) {
    throw Error(t("That is not a finished model: its folder must hold card.json and model.onnx."));
  }
  const form = new FormData();
  form.set("name", cardFile.webkitRelativePath.split("/")[0]);
  form.set("card", cardFile);
  form.set("graph", onnxFile);
  const { name } = await (await sendRequest("POST", "/work/models", form)).json();
  if (await submitEdit("PUT", "/work/model", { name })) showToast(t("Now counting with {0}.", name));
}
