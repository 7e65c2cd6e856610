// Persistence of the upload queue in IndexedDB, which can hold the files' content.

const STORE_NAME = "uploads";

const waitForRequest = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const openRequest = indexedDB.open("drupe");
openRequest.onupgradeneeded = () => openRequest.result.createObjectStore(STORE_NAME, { keyPath: "id" });
const pendingDatabase = waitForRequest(openRequest);

async function runTransaction(applyChanges) {
  const transaction = (await pendingDatabase).transaction(STORE_NAME, "readwrite");
  applyChanges(transaction.objectStore(STORE_NAME));
  return new Promise((resolve) => {
    transaction.oncomplete = () => resolve(true);
    transaction.onabort = () => resolve(false);
  });
}

/** Insert or replace uploads. Resolves to false if the device has no space for them. */
export const saveUploads = (uploads) => runTransaction((store) => uploads.forEach((upload) => store.put(upload)));

/** Delete uploads. */
export const deleteUploads = (uploads) => runTransaction((store) => uploads.forEach(({ id }) => store.delete(id)));

/** Resolve to the stored uploads of one workspace, in the order in which they were added. */
export async function loadUploads(workspaceId) {
  const store = (await pendingDatabase).transaction(STORE_NAME).objectStore(STORE_NAME);
  const uploads = await waitForRequest(store.getAll(IDBKeyRange.bound(`${workspaceId}.`, `${workspaceId}/`)));
  return uploads.sort((a, b) => a.order - b.order);
}
