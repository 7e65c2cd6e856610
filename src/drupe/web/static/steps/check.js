// The Check step: review one file at a time, and correct its annotations.

import { getSurveyUrl } from "../api.js";
import { createButton, createIconButton, createNotice, createStepLink } from "../controls.js";
import { h, setChildren, setText, skipIfUnchanged } from "../dom.js";
import { createLabeledField } from "../fields.js";
import { formatValue, t } from "../i18n.js";
import { formatWarning } from "../labels.js";
import { notifyListeners, state } from "../state.js";
import { getAnnotationStore } from "../viewer/annotation-store.js";
import { countByState, isActive } from "../viewer/annotations.js";
import { createAnnotationEditor } from "../viewer/editor.js";

const MIN_DISPLAY_MS = 700; // before a photo can be marked as checked; longer than a double click

/** Return the readable files: by name, or else those with most warnings and then most uncertainty first. */
function listReviewFiles() {
  const files = state.files.filter((file) => !file.fault || file.count !== null);
  if (localStorage.reviewOrder === "name") return files;
  return files.sort((a, b) => b.warnings.length - a.warnings.length || b.uncertainty - a.uncertainty);
}

/**
 * Create the Check step. Its route parameter is a file ID, and defaults to the first unchecked file.
 * @returns {import("../main.js").Step}
 */
export function createCheckStep() {
  let file, files;
  let displayTimer;
  let isDisplayed = false; // whether the image has been visible for MIN_DISPLAY_MS
  let store, editor; // null unless `file` is a counted image

  const viewer = h(".viewer");
  const previousButton = createIconButton("left", t("Previous photo"), () => goToAdjacentFile(-1));
  const nextButton = createIconButton("right", t("Next photo"), () => goToAdjacentFile(1));
  const fileName = h("h1", { tabindex: -1 });
  const warningText = h("p.caution");
  const filePosition = h("small.muted");
  const fruitCount = h("b");
  const countDetail = h("p.muted");
  const ripenessText = h("small.muted");
  const saveStatus = h("small.muted.save-status");
  const checkedProgress = h("p.muted");
  const classSelect = h("select");
  const classField = createLabeledField(t("Add fruit as"), classSelect);
  const checkedInput = h("input", {
    type: "checkbox",
    onchange: () => store.update({ isChecked: checkedInput.checked }),
  });
  const discardButton = createButton(t("Discard corrections"), () => store.resetToDetections(), {
    variant: "borderless",
  });
  const doneButton = createButton(t("Done, next photo"), confirmAndAdvance, { variant: "primary", icon: "check" });
  const orderSelect = h(
    "select",
    { onchange: changeOrder },
    h("option", { value: "uncertainty" }, t("Doubtful photos first")),
    h("option", { value: "name", selected: localStorage.reviewOrder === "name" }, t("By name")),
  );
  const editControls = h(
    ".edit-controls",
    {},
    classField,
    doneButton,
    warningText,
    h(".space-between", {}, h("label.checkbox", {}, checkedInput, t("Checked")), discardButton),
    createHelp(),
  );
  const sidebar = h(
    "aside",
    {},
    h(".file-navigation", {}, previousButton, h(".grow", {}, fileName, filePosition), nextButton),
    h(".count-summary", { role: "status" }, h(".total", {}, fruitCount, t("fruit seen")), countDetail),
    editControls,
    createLabeledField(t("Order"), orderSelect),
    ripenessText,
    h(
      ".sidebar-footer",
      {},
      saveStatus,
      checkedProgress,
      h("small.muted", {}, t("Corrections enter the yield once every photo of their block is checked.")),
      h("a.button", { href: "#trees" }, t("Go on to the trees")),
    ),
  );
  const emptyNotice = createNotice(t("There are no photos to check yet."), createStepLink("photos", t("Add photos")));
  const layout = h(".viewer-layout", {}, viewer, sidebar);

  const getAdjacentFile = (offset) => files[files.indexOf(file) + offset];

  function changeOrder() {
    localStorage.reviewOrder = orderSelect.value;
    scrollTo(0, 0);
    notifyListeners();
  }

  function startDisplayTimer() {
    displayTimer = setTimeout(() => {
      isDisplayed = true;
      notifyListeners();
    }, MIN_DISPLAY_MS);
  }

  function goToAdjacentFile(offset) {
    const adjacentFile = getAdjacentFile(offset);
    if (adjacentFile) location.replace(`#check/${adjacentFile.id}`);
  }

  function confirmAndAdvance() {
    if (!store.current || !isDisplayed) return;
    isDisplayed = false;
    fileName.focus({ preventScroll: true }); // so that Enter does not press the button again
    store.update({ isChecked: true });
    const index = files.indexOf(file);
    const isUnchecked = (other) =>
      !other.is_checked && !other.is_video && !getAnnotationStore(other).current?.isChecked;
    const nextFile = [...files.slice(index + 1), ...files.slice(0, index)].find(isUnchecked) ?? getAdjacentFile(1);
    if (nextFile) location.replace(`#check/${nextFile.id}`);
    else location.hash = "trees";
  }

  // `fileId` is an argument so that navigation replaces the viewer. `placeholderText` is null for a counted file.
  const renderViewer = skipIfUnchanged((fileId, isVideo, placeholderText) => {
    const hadFocus = viewer.contains(document.activeElement);
    editor?.dispose();
    clearTimeout(displayTimer);
    isDisplayed = false;
    scrollTo(0, 0); // on a phone, the viewer is above the controls
    store = placeholderText === null && !isVideo ? getAnnotationStore(file) : null;
    editor = store && createAnnotationEditor(file, store, () => classSelect.value, startDisplayTimer);
    if (placeholderText !== null) setChildren(viewer, createNotice(placeholderText));
    else setChildren(viewer, isVideo ? createVideoPlayer(fileId) : editor.element);
    if (hadFocus) viewer.querySelector("canvas, video")?.focus();
  });

  const renderClassOptions = skipIfUnchanged((classNames) => {
    const options = classNames.map((className) => h("option", { value: className }, className));
    setChildren(classSelect, options);
    classField.hidden = classNames.length < 2;
  });

  function renderSidebar(isCounted) {
    const images = files.filter(({ is_video }) => !is_video);
    const checkedCount = images.filter((image) => image.is_checked).length;
    const annotations = store?.current?.annotations;

    setText(fileName, file.name);
    setText(filePosition, files.includes(file) ? t("{0} of {1}", files.indexOf(file) + 1, files.length) : "");
    setText(warningText, file.warnings.map(formatWarning).join(" "));
    setText(fruitCount, formatValue(annotations?.filter(isActive).length ?? file.count ?? "–"));
    const videoNote = file.fault ?? t("Each fruit of the near row is counted once. Videos cannot be corrected.");
    if (annotations) setText(countDetail, formatCorrectionSummary(annotations, file.model_count));
    else setText(countDetail, file.is_video && isCounted ? videoNote : "");
    setText(ripenessText, file.stage_counts ? t("Unripe {0} · turning {1} · ripe {2}", ...file.stage_counts) : "");
    setText(saveStatus, !annotations ? "" : store.isSaving ? t("Saving…") : t("Saved"));
    setText(checkedProgress, t("Photos checked: {0} of {1}", checkedCount, images.length));

    previousButton.disabled = !getAdjacentFile(-1);
    nextButton.disabled = !getAdjacentFile(1);
    editControls.hidden = !store;
    checkedInput.checked = store?.current?.isChecked;
    checkedInput.disabled = doneButton.disabled = !annotations || !isDisplayed;
    discardButton.disabled = !annotations || !hasCorrections(annotations, file.model_count);
  }

  function render(fileId) {
    files = listReviewFiles();
    const requestedId = Number(fileId ?? file?.id);
    file = state.files.find(({ id }) => id === requestedId) ?? files.find(({ is_checked }) => !is_checked) ?? files[0];
    if (file && file.id !== Number(fileId)) history.replaceState(history.state, "", `#check/${file.id}`);
    emptyNotice.hidden = Boolean(file);
    layout.hidden = !file;
    if (!file) return;
    const isCounted = file.count !== null && !(file.is_video && file.is_waiting);
    renderViewer(file.id, file.is_video, isCounted ? null : (file.fault ?? t("This has not been counted yet.")));
    renderClassOptions(state.classes);
    store?.syncToRevision(file.revision);
    editor?.render(file.region);
    renderSidebar(isCounted);
  }

  function handleKeyDown(event) {
    const shortcut = (event.ctrlKey || event.metaKey ? "ctrl+" : "") + event.key.toLowerCase();
    const action = {
      pageup: () => goToAdjacentFile(-1),
      pagedown: () => goToAdjacentFile(1),
      "ctrl+z": () => (event.shiftKey ? store?.redo() : store?.undo()),
      "ctrl+y": () => store?.redo(),
    }[shortcut];
    if (!action) return;
    event.preventDefault();
    action();
  }

  addEventListener("keydown", handleKeyDown);
  return {
    element: h("div", {}, emptyNotice, layout),
    render,
    dispose() {
      removeEventListener("keydown", handleKeyDown);
      clearTimeout(displayTimer);
      editor?.dispose();
    },
  };
}

function hasCorrections(annotations, predictedCount) {
  return countByState(annotations, "found") !== annotations.length || annotations.length !== predictedCount;
}

function formatCorrectionSummary(annotations, predictedCount) {
  const addedCount = countByState(annotations, "added");
  // After a recount, the annotations may derive from an earlier model's detections.
  if (annotations.length - addedCount !== predictedCount) {
    return t("Your corrections stand. The model alone counts {0}.", predictedCount);
  }
  return t("Model {0} · added {1} · removed {2}", predictedCount, addedCount, countByState(annotations, "removed"));
}

function createVideoPlayer(fileId) {
  const src = getSurveyUrl(`/work/files/${fileId}/counted.mp4`);
  return h("video", { src, preload: "auto", controls: true, playsinline: true });
}

function createHelp() {
  const labelByState = { found: t("Found"), added: t("Added"), removed: t("Removed") };
  const shortcuts = [
    ["← ↑ ↓ →", t("Move; with Shift, finely")],
    ["+  −  0", t("Zoom in, out, or to the whole photo")],
    ["N  P", t("Next or previous fruit")],
    ["Enter", t("Remove or add; with Shift, always add")],
    ["[  ]", t("Size of the added ring")],
    ["H", t("Hide the rings")],
    ["Ctrl+Z", t("Undo")],
    ["PgUp PgDn", t("Previous or next photo")],
  ];
  const legendItems = Object.entries(labelByState).map(([stateName, label]) => h(`span.${stateName}`, {}, label));
  const shortcutItems = shortcuts.flatMap(([keys, description]) => [h("dt", {}, keys), h("dd", {}, description)]);
  return h(
    ".help",
    {},
    h("p", {}, t("Drag to move, and scroll or pinch to zoom. Tap a cross to bring its fruit back.")),
    h(".legend", {}, legendItems),
    h("details", {}, h("summary", {}, t("Keyboard")), h("dl", {}, shortcutItems)),
  );
}
