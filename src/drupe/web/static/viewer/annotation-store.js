// Per-image annotation state with undo history. Each edit goes to the outbox, and the server merges it.

import { getJson } from "../api.js";
import { addEdit, findEdit, isReplaceable } from "../outbox.js";
import { notifyListeners } from "../state.js";

const MAX_CACHED_STORES = 30;
const UNKNOWN_REVISION = -1;

const storeCache = new Map(); // in order of last use

/** Return the `AnnotationStore` of an element of `state.files`. Recently used stores keep their undo history. */
export function getAnnotationStore(file) {
  const key = `${file.id} ${file.digest}`;
  const store = storeCache.get(key) ?? new AnnotationStore(file.id);
  storeCache.delete(key);
  storeCache.set(key, store);
  for (const staleKey of [...storeCache.keys()].slice(0, -MAX_CACHED_STORES)) storeCache.delete(staleKey);
  return store;
}

const serializeSnapshot = ({ annotations, isChecked }) => ({ marks: annotations, is_checked: isChecked });
const deserializeSnapshot = ({ marks, is_checked }) => ({ annotations: marks, isChecked: is_checked });

class AnnotationStore {
  /** @type {{annotations: import("./annotations.js").Annotation[], isChecked: boolean} | null} Null until loaded. */
  current = null;
  #undoStack = [];
  #redoStack = [];
  #revision = UNKNOWN_REVISION;
  #isLoading = false;
  #path;

  constructor(fileId) {
    this.#path = `/work/files/${fileId}/marks`;
    const edit = findEdit(this.#path);
    if (edit) this.current = deserializeSnapshot(edit.body);
  }

  get isSaving() {
    return Boolean(findEdit(this.#path));
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get canRedo() {
    return this.#redoStack.length > 0;
  }

  /** Reload if `revision` is newer. A recount or an edit on another device clears the history. */
  async syncToRevision(revision) {
    if (revision <= this.#revision || this.isSaving || this.#isLoading) return;
    const snapshot = this.current;
    this.#isLoading = true;
    const stored = await getJson(this.#path).catch(() => null);
    this.#isLoading = false;
    if (!stored || this.current !== snapshot) return;
    this.#revision = stored.revision;
    if (JSON.stringify(deserializeSnapshot(stored)) === JSON.stringify(snapshot)) return;
    this.current = deserializeSnapshot(stored);
    this.#undoStack = [];
    this.#redoStack = [];
    notifyListeners();
  }

  /** Merge `changes` into `current`, as one undoable edit. */
  update(changes) {
    this.#redoStack = [];
    this.#undoStack.push(this.current);
    this.#setCurrent({ ...this.current, ...changes });
  }

  /** Replace the annotations with the model's detections, as one undoable edit. */
  async resetToDetections() {
    const { marks: annotations } = await getJson(`${this.#path}?as_found=true`);
    this.update({ annotations, isChecked: false });
  }

  undo() {
    if (!this.canUndo) return;
    this.#redoStack.push(this.current);
    this.#setCurrent(this.#undoStack.pop());
  }

  redo() {
    if (!this.canRedo) return;
    this.#undoStack.push(this.current);
    this.#setCurrent(this.#redoStack.pop());
  }

  #setCurrent(snapshot) {
    const previousEdit = findEdit(this.#path);
    const base = previousEdit && isReplaceable(previousEdit) ? previousEdit.body.base : serializeSnapshot(this.current);
    this.current = snapshot;
    this.#revision = UNKNOWN_REVISION; // the merged or rejected result is loaded afterwards
    addEdit({ method: "PUT", path: this.#path, target: this.#path, body: { ...serializeSnapshot(snapshot), base } });
  }
}
