// The upload queue. Files are sent one at a time, whichever step is displayed, and until they are acknowledged.

import { HttpError, createNetworkError, getSurveyUrl, sleep } from "./api.js";
import { language, t } from "./i18n.js";
import { createEditId } from "./outbox.js";
import { notifyListeners, refreshState, state } from "./state.js";
import { showToast } from "./toast.js";
import { deleteUploads, loadUploads, saveUploads } from "./upload-storage.js";

/**
 * @typedef {object} Upload
 * @property {string} id The idempotency key.
 * @property {number} order
 * @property {string} name The display name, with any directories.
 * @property {Blob} [file] Absent if the content was not stored on the device, or a retry is pointless.
 * @property {boolean} [isStored] Whether the content is stored on the device.
 * @property {number} [plannedTreeId] The tree to assign the file to.
 * @property {string} [error] Why the file was not added.
 */

/** `queue[0]` is being sent, and `progress` is its uploaded fraction. `queue` and `failures` hold `Upload` objects. */
export const uploadState = { queue: [], failures: [], completedCount: 0, progress: 0, connectionError: null };

const SYSTEM_FILE_PATTERN = /(^|\/)(\.|__MACOSX\/|@eaDir\/|Thumbs\.db$|desktop\.ini$)/;
const RETRY_DELAY_MS = 1500;
const STALL_TIMEOUT_MS = 120_000;
const MAX_RETAINED_BYTES = 100e6; // of a rejected file, which is kept for a retry
const REFRESH_INTERVAL_MS = 1000;

const hasSuffix = (name, mediaType) =>
  state.setup[mediaType].suffixes.some((suffix) => name.toLowerCase().endsWith(suffix));

/** Upload the `File` objects of a file input. */
export const uploadFiles = (files) =>
  enqueueUploads(files.map((file) => ({ file, name: file.webkitRelativePath || file.name })));

/** Upload a planned tree's image. It is stored on the device at once, because the camera keeps no copy. */
export function uploadCameraImage(file, plannedTreeId) {
  // Some cameras give every image the same name.
  enqueueUploads([{ file, name: `${Date.now()}-${file.name}`, plannedTreeId }]);
  storeQueuedFiles();
}

/** Upload the files in the `DataTransfer` of a drop event, including those inside directories. */
export async function uploadDroppedFiles(dataTransfer) {
  const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.length) return uploadFiles([...dataTransfer.files]);
  return enqueueUploads((await Promise.all(entries.map(collectFiles))).flat());
}

async function collectFiles(entry) {
  if (entry.isFile) return [{ file: await new Promise(entry.file.bind(entry)), name: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const uploads = [];
  for (;;) {
    const batch = await new Promise(reader.readEntries.bind(reader));
    if (!batch.length) return uploads;
    uploads.push(...(await Promise.all(batch.map(collectFiles))).flat());
  }
}

/** Resume the uploads of an earlier visit, and list those that failed or whose content was not stored. */
export async function restoreUploads() {
  const uploads = await loadUploads(state.setup.workspace_id);
  for (const upload of uploads) {
    if (!upload.file) upload.error ??= t("{0}: was still waiting when the page closed; add it again", upload.name);
  }
  uploadState.failures.push(...uploads.filter(({ error }) => error));
  notifyListeners();
  await startUploads(uploads.filter(({ error }) => !error));
}

/** Queue the failed uploads whose content is available. */
export function retryFailedUploads() {
  const uploads = uploadState.failures.filter(({ file }) => file);
  enqueueUploads(uploads.map(({ error, isStored, ...upload }) => upload));
}

/** Forget the failed uploads. */
export function dismissFailedUploads() {
  deleteUploads(uploadState.failures.splice(0));
  notifyListeners();
}

async function enqueueUploads(files) {
  // Images precede videos, because they are quicker to send and to count.
  const accepted = files.filter(({ name }) => !SYSTEM_FILE_PATTERN.test(name));
  accepted.sort((a, b) => hasSuffix(a.name, "videos") - hasSuffix(b.name, "videos") || a.name.localeCompare(b.name));
  const order = Date.now();
  const uploads = accepted.map((file, index) => ({ ...file, id: createEditId(), order: order + index }));
  const names = new Set(uploads.map(({ name }) => name));
  deleteUploads(uploadState.failures.filter(({ name }) => names.has(name)));
  uploadState.failures = uploadState.failures.filter(({ name }) => !names.has(name));
  // A copy of a large directory would double its size, so the content is stored only if the connection fails.
  saveUploads(uploads.map(({ file, ...upload }) => upload));
  await startUploads(uploads);
}

/** Store the content of the queued files on the device. */
async function storeQueuedFiles() {
  const uploads = uploadState.queue.filter(({ isStored }) => isStored === undefined);
  if (!uploads.length) return;
  const isStored = await saveUploads(uploads.map((upload) => ({ ...upload, isStored: true })));
  for (const upload of uploads) upload.isStored = isStored;
  if (!isStored) showToast(t("This device's storage is full. Keep this page open until everything is saved."));
}

async function startUploads(uploads) {
  const { queue } = uploadState;
  const isRunning = queue.length > 0;
  queue.push(...uploads);
  if (isRunning) return notifyListeners();
  uploadState.completedCount = 0;
  let lastRefreshTime = 0;
  while (queue.length) {
    notifyListeners();
    await sendUpload(queue[0]);
    if (queue.length === 1 || performance.now() > lastRefreshTime + REFRESH_INTERVAL_MS) {
      await refreshState();
      lastRefreshTime = performance.now();
    }
    queue.shift();
    uploadState.completedCount++;
    uploadState.progress = 0;
  }
  notifyListeners();
}

async function addFailure(upload, error) {
  const failure = { ...upload, error };
  if (!(await saveUploads([failure]))) await saveUploads([{ ...failure, file: undefined }]);
  uploadState.failures.push(failure);
}

async function sendUpload(upload) {
  const { id, order, name, file } = upload;
  try {
    const { replaced } = await postUntilAnswered(upload);
    for (const other of replaced) {
      const message = t("{0}: is the same shot as {1}, and counts once", other, name);
      await addFailure({ id: createEditId(), order, name: other }, message);
    }
    await deleteUploads([upload]);
  } catch (error) {
    const isRetained = error.status && error.status !== 409 && file.size <= MAX_RETAINED_BYTES; // 409 is a duplicate
    const message = error.message.includes(name) ? error.message : `${name}: ${error.message}`;
    await addFailure(isRetained ? upload : { id, order, name }, message);
  }
}

async function postUntilAnswered({ id, file, name, plannedTreeId }) {
  const mediaType = hasSuffix(name, "videos") ? "videos" : "photos";
  if (name.includes("/") && !hasSuffix(name, mediaType)) {
    throw Error(t("{0}: is not a photo or video that Drupe can read", name));
  }
  const maxBytes = state.setup[mediaType].max_bytes;
  if (file.size > maxBytes) throw Error(t("{0}: is larger than the limit of {1} GB", name, maxBytes / 1e9));
  const query = new URLSearchParams({ name, ...(plannedTreeId && { planned_tree_id: plannedTreeId }) });
  try {
    for (;;) {
      try {
        return await postFile(`/work/${mediaType}?${query}`, file, id);
      } catch (error) {
        if (!error.isRetryable) throw error;
        // A file that was moved or deleted also fails like a network error.
        await file.slice(0, 1).arrayBuffer();
        await storeQueuedFiles();
        uploadState.connectionError = error.message;
        notifyListeners();
        await sleep(RETRY_DELAY_MS);
      }
    }
  } finally {
    uploadState.connectionError = null;
  }
}

/** Uses XMLHttpRequest, because fetch does not report upload progress. */
function postFile(path, file, idempotencyKey) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open("POST", getSurveyUrl(path));
    request.setRequestHeader("Accept-Language", language);
    request.setRequestHeader("Idempotency-Key", idempotencyKey);
    const startStallTimer = () => setTimeout(() => request.abort(), STALL_TIMEOUT_MS);
    let stallTimer = startStallTimer();
    request.onloadend = () => clearTimeout(stallTimer);
    request.upload.onprogress = ({ loaded, total }) => {
      clearTimeout(stallTimer);
      stallTimer = startStallTimer();
      uploadState.progress = loaded / (total || 1);
      notifyListeners();
    };
    request.onerror = request.onabort = () => reject(createNetworkError());
    request.onload = () => {
      if (request.status === 200) resolve(request.response);
      else reject(new HttpError(request.response?.detail ?? request.statusText, request.status));
    };
    request.send(file);
  });
}

addEventListener("beforeunload", (event) => {
  if (uploadState.queue.some(({ isStored }) => !isStored)) event.preventDefault();
});
