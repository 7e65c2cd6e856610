// The Field step: the planned trees, one at a time, each with its camera button and manual count.

import {
  createButton,
  createCard,
  createFilePicker,
  createHeading,
  createIconButton,
  createThumbnail,
  showDialog,
} from "../controls.js";
import { h, setChildren, setText, skipIfUnchanged } from "../dom.js";
import { INTEGER_INPUT, createAutosaveField, createLabeledField } from "../fields.js";
import { formatValue, t } from "../i18n.js";
import { formatTreeName, formatWarning } from "../labels.js";
import { submitEdit } from "../outbox.js";
import { state } from "../state.js";
import { uploadCameraImage, uploadState } from "../uploads.js";
import { createUploadFailureList } from "./upload-failures.js";

const VIEW_COUNT = 2; // one from each side of the row

const countQueuedImages = (tree) => uploadState.queue.filter(({ plannedTreeId }) => plannedTreeId === tree.id).length;

const isComplete = (tree) =>
  tree.files.length + countQueuedImages(tree) >= VIEW_COUNT && (!tree.needs_count || tree.counted !== null);

/**
 * Create the Field step. Its route parameter is a planned tree's ID, and defaults to the first incomplete tree.
 * @returns {import("../main.js").Step}
 */
export function createFieldStep() {
  const treeContainer = h("div");
  const uploadFailures = createUploadFailureList();
  const planForm = createPlanForm();
  const heading = createHeading(t("In the orchard"), t("Drupe picks the trees at random, and leads you through them."));
  let treeCard;

  // `treeId` is an argument so that navigation replaces the card.
  const mountTreeCard = skipIfUnchanged((treeId) => {
    treeCard = treeId && createTreeCard(treeId);
    setChildren(treeContainer, treeCard?.element);
  });

  function render(treeId) {
    const { plan } = state;
    const tree = plan.find(({ id }) => id === Number(treeId)) ?? plan.find((tree) => !isComplete(tree)) ?? plan[0];
    if (tree && tree.id !== Number(treeId)) history.replaceState(history.state, "", `#field/${tree.id}`);
    heading.hidden = Boolean(tree);
    mountTreeCard(tree?.id);
    treeCard?.render(tree);
    uploadFailures.render();
    planForm.render();
  }
  return { element: h("div", {}, heading, treeContainer, uploadFailures.element, planForm.element), render };
}

function createTreeCard(treeId) {
  let tree;
  const getAdjacentTree = (offset) => state.plan[state.plan.indexOf(tree) + offset];
  const goToAdjacentTree = (offset) => location.replace(`#field/${getAdjacentTree(offset).id}`);
  const previousButton = createIconButton("left", t("Previous tree"), () => goToAdjacentTree(-1));
  const nextButton = createButton(t("Next tree"), () => goToAdjacentTree(1), { icon: "right" });
  const title = h("h1");
  const progressText = h("small.muted");
  const imageCountText = h("b", { role: "status" });
  const imageList = h("ul.field-images");
  const countField = createAutosaveField(t("Hand count"), `plan/${treeId}/hand-count`, {}, INTEGER_INPUT);
  const uploadImages = (files) => files.forEach((file) => uploadCameraImage(file, treeId));
  const cameraPicker = createFilePicker(
    t("Take a photo"),
    { accept: "image/*", capture: "environment" },
    uploadImages,
    {
      variant: "primary",
      icon: "camera",
    },
  );
  const element = h(
    "section.card.field-card",
    {},
    h("div", {}, title, progressText),
    h(
      "p.muted",
      {},
      t("Take one photo from each side of the row. Fill the frame with this tree, with the sun behind you."),
    ),
    cameraPicker,
    imageCountText,
    imageList,
    countField.element,
    h(".space-between", {}, previousButton, nextButton),
  );
  const renderImages = skipIfUnchanged((files) => setChildren(imageList, files.map(createImageRow)));

  function render(updatedTree) {
    tree = updatedTree;
    const { plan } = state;
    const queuedCount = countQueuedImages(tree);
    const countText = t("Photos: {0} of {1}", tree.files.length + queuedCount, VIEW_COUNT);
    setText(title, formatTreeName(tree));
    setText(
      progressText,
      t("{0} of {1} trees · done: {2}", plan.indexOf(tree) + 1, plan.length, plan.filter(isComplete).length),
    );
    setText(imageCountText, queuedCount ? `${countText} · ${t("not yet sent: {0}", queuedCount)}` : countText);
    renderImages(state.files.filter(({ id }) => tree.files.includes(id)));
    countField.render(tree.counted, t("Count all the fruit on this tree."));
    countField.element.hidden = !tree.needs_count;
    previousButton.disabled = !getAdjacentTree(-1);
    nextButton.disabled = !getAdjacentTree(1);
  }
  return { element, render };
}

function createImageRow(file) {
  async function removeFile() {
    const isConfirmed = await showDialog(
      t("Remove this file and its corrections?"),
      h("p", {}, file.name),
      t("Remove"),
    );
    if (isConfirmed) await submitEdit("DELETE", `/work/files/${file.id}`);
  }

  const countText = file.is_waiting ? t("waiting") : `${formatValue(file.count ?? "–")} ${t("fruit seen")}`;
  const advice = h("small.caution", {}, file.fault ?? file.warnings.map(formatWarning).join(" "));
  const removeButton = createIconButton("close", t("Remove {0}", file.name), removeFile);
  return h("li", {}, createThumbnail(file), h(".grow", {}, countText, advice), removeButton);
}

function createPlanForm() {
  const blockInput = h("input", { type: "text" });
  const treeCountInput = h("input", { type: "text", ...INTEGER_INPUT });
  const rowLengthInput = h("input", { type: "text", ...INTEGER_INPUT });

  async function addPlan() {
    const body = { block: blockInput.value, text: treeCountInput.value, trees_per_row: rowLengthInput.value };
    if (await submitEdit("POST", "/work/plan", body)) blockInput.value = treeCountInput.value = "";
  }

  async function clearPlan() {
    const content = h("p", {}, t("Photos and hand counts are kept."));
    if (await showDialog(t("Clear the plan"), content, t("Clear"))) await submitEdit("DELETE", "/work/plan");
  }

  const clearButton = createButton(t("Clear the plan"), clearPlan, { variant: "borderless" });
  const element = createCard(
    t("Plan a block"),
    t("The block's name and the trees in a row are optional."),
    h(
      ".field-row",
      {},
      createLabeledField(t("Block"), blockInput),
      createLabeledField(t("Bearing trees"), treeCountInput),
      createLabeledField(t("Trees in a row"), rowLengthInput),
    ),
    h(".actions", {}, createButton(t("Pick the trees"), addPlan), clearButton),
  );
  return { element, render: () => (clearButton.hidden = !state.plan.length) };
}
