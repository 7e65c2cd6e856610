// The HTTP client for the server's /work routes.

import { language, t } from "./i18n.js";

const JSON_TIMEOUT_MS = 20_000; // a weak network can leave a request unanswered indefinitely

/** The survey that the page shows. */
export const surveyId = new URLSearchParams(location.search).get("survey") ?? "1";

/** Return the URL of `path` in the page's survey. */
export function getSurveyUrl(path) {
  const url = new URL(path, location.origin);
  if (location.search) url.searchParams.set("survey", surveyId);
  return url.href;
}

/** An error response. `status` is 0 if there was no response. */
export class HttpError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  get isRetryable() {
    // 401 and 421 end when the server's new link is opened, or the edit's workspace is served again.
    return [0, 401, 408, 421].includes(this.status) || this.status > 500;
  }
}

/** Return the `HttpError` for a request that got no response. */
export const createNetworkError = () => new HttpError(t("Drupe cannot be reached. Is it still running?"), 0);

/** Resolve after `milliseconds`. */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Send a request in the current language.
 * @param {string} method
 * @param {string} path
 * @param {FormData | object} [body] Anything but `FormData` is sent as JSON.
 * @param {{headers?: object, signal?: AbortSignal}} [options]
 * @returns {Promise<Response>}
 * @throws {HttpError} Unless the status is 2xx.
 */
export async function sendRequest(method, path, body, { headers: extraHeaders, signal } = {}) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const headers = { "Accept-Language": language, ...(isJson && { "Content-Type": "application/json" }) };
  const options = {
    method,
    signal,
    headers: { ...headers, ...extraHeaders },
    body: isJson ? JSON.stringify(body) : body,
  };
  const response = await fetch(getSurveyUrl(path), options).catch(() => Promise.reject(createNetworkError()));
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw new HttpError(detail, response.status);
}

/** Like `sendRequest`, with a timeout. Resolves to the parsed JSON body. */
export async function requestJson(method, path, body, headers) {
  const response = await sendRequest(method, path, body, { headers, signal: AbortSignal.timeout(JSON_TIMEOUT_MS) });
  return response.json().catch(() => Promise.reject(createNetworkError()));
}

/** Send a GET request, and resolve to the parsed JSON body. */
export const getJson = (path) => requestJson("GET", path);

/**
 * Return the URL of a file's preview image. It includes the content digest, so that it can be cached.
 * @param {object} file An element of `state.files`.
 * @param {"thumbnail" | "screen" | "full"} size
 */
export const getPreviewUrl = (file, size) => getSurveyUrl(`/work/files/${file.id}/${size}.jpg?of=${file.digest}`);
