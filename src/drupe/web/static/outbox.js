// The outbox, through which every edit reaches the server. An edit is stored on the device, and is sent, in order,
// until it is acknowledged. Its ID is its idempotency key, so the server applies it once.

import { requestJson, sleep } from "./api.js";
import { t } from "./i18n.js";
import { notifyListeners, refreshState, state } from "./state.js";
import { showToast } from "./toast.js";

/**
 * @typedef {object} Edit
 * @property {string} id
 * @property {number} order
 * @property {string} method
 * @property {string} path
 * @property {object} [body]
 * @property {string} [target] Identifies the field or image that is edited.
 * @property {boolean} [isField] Whether a field shows the edit, and so its error.
 * @property {"draft" | "queued" | "sent" | "acknowledged" | "rejected"} status A draft is still being typed.
 * @property {string} [error]
 */

const RETRY_DELAY_MS = 1000;

/** @type {Edit[]} */
let edits = [];
let isSending = false;
const resolverById = new Map();

/** The message of the error that blocks the outbox, or null. */
export let outboxError = null;

const isUnsaved = ({ status }) => status === "queued" || status === "sent";
const getStorageKey = (id) => `edit ${id}`;

/** Return a new idempotency key. `crypto.randomUUID` is unavailable over plain HTTP. */
export const createEditId = () => `${state.setup.workspace_id}.${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

/** Return the number of edits that the server has yet to acknowledge. */
export const countUnsavedEdits = () => edits.filter(isUnsaved).length;

/** Return the latest edit of `target` that `state` does not reflect. */
export const findEdit = (target) => edits.findLast((edit) => edit.target === target);

/** Return the edits that the server has rejected, and that their fields still show. */
export const listRejectedEdits = () => edits.filter(({ status }) => status === "rejected");

/** Load the workspace's edits from an earlier visit, and send them. */
export function restoreOutbox() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(getStorageKey(`${state.setup.workspace_id}.`)));
  edits = keys.map((key) => JSON.parse(localStorage[key])).sort((a, b) => a.order - b.order);
  commitDrafts();
}

/** Queue the text that is being typed. */
export function commitDrafts() {
  for (const edit of edits) if (edit.status === "draft") updateEdit(edit, { status: "queued" });
  sendEdits();
}

/**
 * Add an edit, which replaces an earlier one of the same `target` that is not in transit.
 * @param {Partial<Edit>} properties
 * @returns {Edit}
 */
export function addEdit(properties) {
  const previous = properties.target && findEdit(properties.target);
  const order = Math.max(Date.now(), (edits.at(-1)?.order ?? 0) + 1);
  const edit = { id: createEditId(), order, status: "queued", ...properties };
  edits.push(edit);
  updateEdit(edit, {});
  if (previous && isReplaceable(previous)) discardEdit(previous);
  sendEdits();
  if (edit.status !== "draft") notifyListeners();
  return edit;
}

/** Return whether the server has certainly not applied `edit`. */
export const isReplaceable = ({ status }) => status !== "sent" && status !== "acknowledged";

/** Remove an edit from the outbox. */
export function discardEdit(edit) {
  edits = edits.filter((other) => other !== edit);
  localStorage.removeItem(getStorageKey(edit.id));
  resolverById.get(edit.id)?.(edit.status === "acknowledged");
  resolverById.delete(edit.id);
}

/** Add an edit. Resolves to true once `state` reflects it, or to false if it is rejected, which shows a toast. */
export function submitEdit(method, path, body) {
  const { id } = addEdit({ method, path, body });
  return new Promise((resolve) => resolverById.set(id, resolve));
}

function updateEdit(edit, changes) {
  Object.assign(edit, changes);
  try {
    if (edit.status === "acknowledged") localStorage.removeItem(getStorageKey(edit.id));
    else localStorage.setItem(getStorageKey(edit.id), JSON.stringify(edit));
  } catch {
    showToast(t("This device's storage is full. Keep this page open until everything is saved."));
  }
}

async function sendEdits() {
  if (isSending) return;
  isSending = true;
  while (edits.some((edit) => isUnsaved(edit) || edit.status === "acknowledged")) {
    const edit = edits.find(isUnsaved);
    if (!(await (edit ? sendEdit(edit) : discardAcknowledgedEdits()))) await sleep(RETRY_DELAY_MS);
  }
  isSending = false;
}

/** Resolves to false if the edit must be sent again. */
async function sendEdit(edit) {
  updateEdit(edit, { status: "sent" });
  outboxError = await requestJson(edit.method, edit.path, edit.body, { "Idempotency-Key": edit.id }).then(
    () => void updateEdit(edit, { status: "acknowledged" }),
    (error) => (error.isRetryable ? error.message : void rejectEdit(edit, error.message)),
  );
  notifyListeners();
  return !outboxError;
}

function rejectEdit(edit, error) {
  if (edit.isField && findEdit(edit.target) === edit) return updateEdit(edit, { status: "rejected", error });
  if (!edit.isField) showToast(t("Not saved: {0}", error));
  discardEdit(edit);
}

/** The page shows an edit until the state includes it. Resolves to false if the state could not be fetched. */
async function discardAcknowledgedEdits() {
  await refreshState();
  if (state.requestError) return false;
  edits.filter(({ status }) => status === "acknowledged").forEach(discardEdit);
  notifyListeners();
  return true;
}
