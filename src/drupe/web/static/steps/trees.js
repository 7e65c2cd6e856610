// The Trees step: assign files to trees, and enter manual counts, block attributes and harvest adjustments.

import {
  createButton,
  createCard,
  createHeading,
  createIconButton,
  createNotice,
  createStepLink,
  createThumbnail,
  showDialog,
} from "../controls.js";
import { h, setText, skipIfUnchanged } from "../dom.js";
import {
  DECIMAL_INPUT,
  INTEGER_INPUT,
  createAutosaveCheckbox,
  createAutosaveField,
  createLabeledField,
} from "../fields.js";
import { formatValue, t } from "../i18n.js";
import { formatBlockName, formatTreeName } from "../labels.js";
import { submitEdit } from "../outbox.js";
import { createPaginatedList } from "../paginated-list.js";
import { state } from "../state.js";
import { showDirectoryDialog, showRenameDialog } from "./tree-dialogs.js";

const SQUARE_METERS_PER_HECTARE = 10_000;
const MU_PER_HECTARE = 15; // the Chinese translation gives the area in mu
const NARROW_SCREEN_QUERY = "(max-width: 56rem)";

/** Return a message, by file ID, for the files of each tree whose number of files is not its block's most frequent. */
function findViewCountWarnings() {
  const warningByFileId = new Map();
  for (const trees of Map.groupBy(state.trees, ({ block }) => block).values()) {
    const groups = [...Map.groupBy(trees, ({ files }) => files.length)];
    const [[expectedCount]] = groups.sort((a, b) => b[1].length - a[1].length || b[0] - a[0]);
    for (const { files } of trees.filter(({ files }) => files.length !== expectedCount)) {
      const warning = t("Photos of this tree: {0}. The others have {1}.", files.length, expectedCount);
      for (const id of files) warningByFileId.set(id, warning);
    }
  }
  return warningByFileId;
}

const createRenameButton = (name, displayName) =>
  createIconButton("pencil", t("Rename {0}", displayName), () => showRenameDialog(name));

/**
 * Create the Trees step.
 * @returns {import("../main.js").Step}
 */
export function createTreesStep() {
  const getTreeKey = ({ block, row, tree }) => JSON.stringify([block, row, tree]);
  const fileList = createPaginatedList("files", h("ul.rows.scrollable"), (file) => file.id, createFileRow);
  const treeList = createPaginatedList("trees", h("ul.manual-counts"), getTreeKey, createTreeRow);
  const blockList = createPaginatedList("blocks", h("ul.rows"), (block) => block.name, createBlockRow);
  const fileDetails = h("details", {}, h("summary", {}, t("The tree of each photo")), fileList.element);
  const assignmentTools = createAssignmentTools();
  const adjustmentFields = createAdjustmentFields();
  const emptyNotice = createNotice(t("There are no photos yet."), createStepLink("photos", t("Add photos")));
  const assignmentCard = createCard(
    t("Which tree is in each photo?"),
    t("Give every tree the same number of photos, such as one from each side. Block and row are optional."),
    assignmentTools.element,
    fileDetails,
  );
  const measurementCards = h(
    "div",
    {},
    createCard(
      t("Hand counts"),
      t(
        "Count all the fruit on five or more of these trees in each block, chosen at random. This tells Drupe how much the camera misses. Leave the others blank.",
      ),
      treeList.element,
    ),
    createCard(
      t("Blocks"),
      t("Only the number of bearing trees is required. Fruit weights turn fruit into tonnes."),
      blockList.element,
    ),
    createCard(t("Until harvest"), t("Optional, if the harvest is still some way off."), adjustmentFields.element),
    h(".actions.end", {}, createStepLink("report", t("See the yield"))),
  );
  const heading = createHeading(
    t("Trees and hand counts"),
    t("A few trees counted by hand turn visible fruit into a yield."),
  );

  // On a phone, the list would push the hand counts far down, so it is collapsed once it needs no attention.
  const renderFileDetails = skipIfUnchanged((needsAttention) => {
    if (needsAttention || !matchMedia(NARROW_SCREEN_QUERY).matches) fileDetails.open = true;
    else if (!fileDetails.contains(document.activeElement)) fileDetails.open = false;
  });

  function render() {
    emptyNotice.hidden = state.files.length > 0;
    assignmentCard.hidden = !state.files.length;
    measurementCards.hidden = !state.trees.length;
    const warningByFileId = findViewCountWarnings();
    const files = state.files.map((file) => ({ ...file, viewCountWarning: warningByFileId.get(file.id) ?? "" }));
    const fileById = new Map(files.map((file) => [file.id, file]));
    fileList.render(files);
    renderFileDetails(warningByFileId.size > 0 || files.some((file) => !file.tree));
    treeList.render(state.trees.map((tree) => ({ ...tree, files: tree.files.map((id) => fileById.get(id)) })));
    blockList.render(state.blocks);
    assignmentTools.render();
    adjustmentFields.render();
  }
  return { element: h("div", {}, heading, emptyNotice, assignmentCard, measurementCards), render };
}

function createAssignmentTools() {
  const blockInput = h("input", { type: "text" });
  const viewCountInput = h("input", { type: "text", value: "2", ...INTEGER_INPUT });
  const statusText = h("b", { role: "status" });

  const assignInOrder = () =>
    submitEdit("POST", "/work/assign/in-order", { block: blockInput.value, text: viewCountInput.value });

  async function clearAssignments() {
    const warning = h("p", {}, t("The block, row and tree of every photo will be cleared."));
    if (await showDialog(t("Clear all trees?"), warning, t("Clear"))) await submitEdit("DELETE", "/work/assign");
  }

  const directoryButton = createButton(t("Use folder names"), showDirectoryDialog, { icon: "folder" });
  const clearButton = createButton(t("Clear"), clearAssignments, { variant: "borderless" });
  const actions = h(
    ".actions.bottom",
    {},
    createLabeledField(t("In block"), blockInput),
    createLabeledField(t("Photos of each tree"), viewCountInput),
    createButton(t("Number them in order"), assignInOrder, { variant: "primary" }),
    directoryButton,
  );

  function render() {
    const unassignedFiles = state.files.filter((file) => !file.tree);
    const count = unassignedFiles.length;
    setText(statusText, count ? t("Photos with no tree yet: {0}", count) : t("Every photo has its tree."));
    actions.hidden = count === 0;
    clearButton.hidden = count === state.files.length;
    directoryButton.hidden = !unassignedFiles.some((file) => file.name.includes("/"));
  }
  return { element: h(".assignment-tools", {}, h(".space-between", {}, statusText, clearButton), actions), render };
}

function createFileRow(file) {
  const fields = Object.entries({ block: t("Block"), row: t("Row"), tree: t("Tree") }).map(([key, label]) => ({
    key,
    ...createAutosaveField(label, `files/${file.id}/name/${key}`),
  }));
  const warningText = h("small.caution");
  return {
    element: h(
      "li.file-row",
      { role: "group", "aria-label": file.name },
      createThumbnail(file),
      h(".name", {}, file.name),
      fields.map((field) => field.element),
      warningText,
    ),
    render(updatedFile) {
      for (const field of fields) field.render(updatedFile[field.key]);
      setText(warningText, updatedFile.viewCountWarning);
    },
  };
}

function createTreeRow({ block, row, tree }) {
  const name = formatTreeName({ block, row, tree });
  const countField = createAutosaveField(t("Hand count"), "hand-count", { block, row, tree }, INTEGER_INPUT);
  const detailText = h("small.muted");
  const warningText = h("small.caution");
  const description = h("div", {}, h("b", {}, name), detailText);
  const children = [description, createRenameButton({ block, row, tree }, name), countField.element, warningText];
  return {
    element: h("li", { role: "group", "aria-label": name }, children),
    render({ files, counted: manualCount }) {
      const isCounted = files.every((file) => !file.is_waiting && !file.fault);
      const visibleCount = isCounted ? formatValue(files.reduce((sum, file) => sum + file.count, 0)) : "–";
      setText(detailText, t("Photos: {0} · fruit seen: {1}", files.length, visibleCount));
      setText(warningText, files[0].viewCountWarning);
      countField.render(manualCount, "", files[0].id);
    },
  };
}

function createBlockRow({ name }) {
  const createField = (label, key, inputAttributes) =>
    createAutosaveField(label, `blocks/${key}`, { block: name }, inputAttributes);
  const treeCountField = createField(t("Bearing trees"), "trees", INTEGER_INPUT);
  const areaField = createField(t("Area in hectares"), "area_ha", DECIMAL_INPUT);
  const weightsField = createField(t("Weights of single fruit, in grams"), "fruit_grams", {
    placeholder: t("such as 21 19.5 23"),
  });
  const diametersField = createField(t("Diameters of single fruit, in mm"), "diameters_mm");
  const gradesField = createField(t("Grades, by lower limit"), "grades", { placeholder: "A=32mm; B=28mm" });
  return {
    element: h(
      "li.block-row",
      { role: "group", "aria-label": formatBlockName(name) },
      h(
        ".block-name",
        {},
        h("b", {}, formatBlockName(name)),
        createRenameButton({ block: name }, formatBlockName(name)),
      ),
      treeCountField.element,
      areaField.element,
      weightsField.element,
      h(".grade-fields", {}, diametersField.element, gradesField.element),
    ),
    render({ trees: treeCount, area_ha: areaHa, fruit_grams: weights, diameters_mm: diameters, grades }) {
      const fileId = state.trees.find((tree) => tree.block === name)?.files[0];
      treeCountField.render(treeCount, "", fileId);
      diametersField.render(diameters.join("  "), "", fileId);
      gradesField.render(grades, "", fileId);
      areaField.render(areaHa, areaHa ? formatArea(areaHa) : "", fileId);
      weightsField.render(weights.join("  "), weights.length ? formatWeightSummary(weights) : "", fileId);
    },
  };
}

function formatArea(areaHa) {
  return t("{0} m²", Math.round(areaHa * SQUARE_METERS_PER_HECTARE), areaHa * MU_PER_HECTARE);
}

function formatWeightSummary(weights) {
  const totalGrams = weights.reduce((sum, grams) => sum + grams, 0);
  return t("Weighed: {0} · mean {1} g", weights.length, Math.round((10 * totalGrams) / weights.length) / 10);
}

function createAdjustmentFields() {
  const createField = (label, key) => createAutosaveField(label, `outlook/${key}`, {}, DECIMAL_INPUT);
  const dropField = createField(t("Fruit that will fall, %"), "drop_percent");
  const growthField = createField(t("Weight still to gain, %"), "growth_percent");
  const borrowField = createAutosaveCheckbox(
    t("Let blocks with no hand counts borrow the other blocks' hidden-fruit factor"),
    "borrow-factor",
  );
  const earlierField = createAutosaveCheckbox(
    t("Show the change since this farm's earlier surveys"),
    "earlier-surveys",
  );
  const percentFields = h(".harvest-adjustment", {}, dropField.element, growthField.element);
  return {
    element: h("div", {}, percentFields, borrowField.element, earlierField.element),
    render() {
      dropField.render(state.settings.drop_percent || "");
      growthField.render(state.settings.growth_percent || "");
      borrowField.render(state.settings.borrow_factor, state.blocks.length > 1);
      earlierField.render(state.settings.includes_earlier_surveys, state.surveys.length > 1);
    },
  };
}
