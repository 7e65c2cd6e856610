// The Photos step: upload images and videos, select the model, and show the counting progress.

import {
  createButton,
  createCard,
  createDownloadButton,
  createFilePicker,
  createHeading,
  createIconButton,
  createStepLink,
  createThumbnail,
  showDialog,
} from "../controls.js";
import { h, setChildren, setText, skipIfUnchanged } from "../dom.js";
import { formatValue, t } from "../i18n.js";
import { createIcon } from "../icons.js";
import { formatWarning } from "../labels.js";
import { submitEdit } from "../outbox.js";
import { createPaginatedList } from "../paginated-list.js";
import { getSelectedModel, state } from "../state.js";
import { uploadFiles, uploadState } from "../uploads.js";
import { createModelPicker } from "./model-picker.js";
import { createSurveyPicker } from "./survey-picker.js";
import { createUploadFailureList } from "./upload-failures.js";

/**
 * Create the Photos step.
 * @returns {import("../main.js").Step}
 */
export function createPhotosStep() {
  const modelPicker = createModelPicker();
  const surveyPicker = createSurveyPicker();
  const progressPanel = createProgressPanel();
  const fileGrid = createPaginatedList("photos", h("ul.file-grid"), (file) => file.id, createFileTile);
  const recountButton = createButton(t("Count again"), () =>
    submitEdit("PUT", "/work/model", { name: getSelectedModel() ?? "" }),
  );
  const actions = h(
    ".actions",
    {},
    createDownloadButton(t("Counts (CSV)"), "/work/counts.csv", "drupe-counts.csv"),
    recountButton,
    createButton(t("Remove everything"), clearWorkspace),
  );
  const element = h(
    "div",
    {},
    createHeading(
      t("Count the fruit on your trees"),
      t("Add photos of each tree, or a video of a row. Nothing is sent to the internet."),
    ),
    surveyPicker.element,
    h(".two-columns", {}, createDropZone(), createCard(t("Which fruit is it?"), null, modelPicker.element)),
    progressPanel.element,
    fileGrid.element,
    actions,
    h("p.muted.footnote", {}, t("Your work is saved as you go, in {0}", state.setup.folder)),
  );

  function render() {
    modelPicker.render();
    surveyPicker.render();
    progressPanel.render();
    fileGrid.render(state.files);
    actions.hidden = !state.files.length;
    recountButton.disabled = !getSelectedModel();
  }
  return { element, render };
}

function createDropZone() {
  const accept = ["image/*", "video/*", ...state.setup.photos.suffixes, ...state.setup.videos.suffixes].join();
  const startUpload = (files) => void uploadFiles(files);
  const filePicker = createFilePicker(t("Add photos or videos"), { multiple: true, accept }, startUpload, {
    variant: "primary",
    icon: "photos",
  });
  const directoryPicker = createFilePicker(t("Add a folder"), { webkitdirectory: true }, startUpload, {
    icon: "folder",
  });
  return h(
    "section.drop-zone",
    {},
    createIcon("upload"),
    h("p", {}, t("Drop photos, a folder or a video here")),
    h(".actions", {}, filePicker, directoryPicker),
  );
}

async function clearWorkspace() {
  const warning = t(
    "All photos, corrections and hand counts will be removed from Drupe. Your original files are not touched.",
  );
  const isConfirmed = await showDialog(t("Remove everything?"), h("p", {}, warning), t("Remove"));
  if (isConfirmed) await submitEdit("DELETE", "/work");
}

function createProgressPanel() {
  const fruitCount = h("b");
  const total = h(".total", {}, fruitCount, t("fruit seen"));
  const statusText = h("p", { role: "status" });
  const progressBar = h("progress", { "aria-label": t("Progress") });
  const checkLink = createStepLink("check", t("Check the fruit"));
  const summary = h("section.card.summary", {}, total, h(".grow", {}, statusText, progressBar), checkLink);
  const uploadErrors = createUploadFailureList();

  function render() {
    const processedFiles = state.files.filter((file) => !file.is_waiting);
    const { text, progress } = getProgressStatus(processedFiles, state.files.length);
    setText(statusText, text);
    setText(fruitCount, formatValue(processedFiles.reduce((sum, file) => sum + (file.count ?? 0), 0)));
    progressBar.hidden = progress === undefined;
    progressBar.value = progress ?? 0;
    summary.hidden = !state.files.length && !uploadState.queue.length;
    checkLink.hidden = total.hidden = !processedFiles.length;
    uploadErrors.render();
  }
  return { element: h("div", {}, summary, uploadErrors.element), render };
}

/** Return the status `text`, and `progress` in [0, 1] while uploading or counting. */
function getProgressStatus(processedFiles, fileCount) {
  const { queue, completedCount } = uploadState;
  if (queue.length) {
    const uploadCount = completedCount + queue.length;
    const progress = (completedCount + uploadState.progress) / uploadCount;
    return { text: t("Adding {0} of {1}…", completedCount + 1, uploadCount), progress };
  }
  if (processedFiles.length < fileCount) {
    if (!getSelectedModel()) return { text: t("Pick the fruit to start counting.") };
    const progress = (processedFiles.length + (state.video_progress?.[1] ?? 0)) / fileCount;
    return { text: t("Counting {0} of {1}…", processedFiles.length + 1, fileCount), progress };
  }
  const failedCount = processedFiles.filter((file) => file.fault).length;
  const text = t("Files counted: {0}", processedFiles.length - failedCount);
  return { text: failedCount ? `${text} · ${t("With a problem: {0}", failedCount)}` : text };
}

function createFileTile(file) {
  const badge = h(".badge");
  const errorText = h("small.error");
  const warningText = h("small.caution");
  const link = h(
    "a",
    { href: `#check/${file.id}` },
    h(".thumbnail", {}, createThumbnail(file), badge),
    h(".name", {}, file.name),
  );

  async function removeFile() {
    const title = t("Remove this file and its corrections?");
    const isConfirmed = await showDialog(title, h("p", {}, file.name), t("Remove"));
    if (isConfirmed) await submitEdit("DELETE", `/work/files/${file.id}`);
  }

  const renderBadge = skipIfUnchanged((text, variant, icon) => {
    badge.className = `badge ${variant}`;
    setChildren(badge, icon && createIcon(icon), text);
  });

  function render({ id, count, is_waiting, is_checked, is_video, warnings, fault: errorMessage }) {
    const [videoId, progress] = state.video_progress ?? [];
    if (is_waiting) renderBadge(id === videoId ? `${Math.round(100 * progress)} %` : t("waiting"), "waiting", null);
    else if (count === null) renderBadge(t("not counted"), "failed", null);
    else if (is_checked) renderBadge(formatValue(count), "checked", "check");
    else renderBadge(formatValue(count), "", is_video ? "play" : null);
    setText(errorText, errorMessage ?? "");
    setText(warningText, is_checked || is_waiting ? "" : warnings.map(formatWarning).join(" "));
  }

  const removeButton = createIconButton("close", t("Remove {0}", file.name), removeFile);
  return { element: h("li", {}, link, errorText, warningText, removeButton), render };
}
