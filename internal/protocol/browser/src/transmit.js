// The entry for AdonisJS apps.
import { CLOSED, ResumingEventSource } from "./eventsource.js";
import { pauseAfter } from "./redial.js";

export { ResumingEventSource };

// A relay answers within 15 seconds, even when the app or the database does not.
const POST_TIMEOUT_MS = 20_000;

/** @typedef {{request: Request, answer?: Promise<Response>, later?: Post}} Post */

/** Options that make one Transmit client outlast any outage: `new Transmit({ baseUrl, ...resuming() })`. */
export function resuming() {
  /** @type {ResumingEventSource} */
  let source;
  let opens = 0;
  /** @type {Map<string, Post>} the latest unanswered POST for each channel */
  const latest = new Map();

  /**
   * Each opening of the stream makes the client subscribe again, and that POST takes the place of any before it.
   * @param {Request} request
   */
  async function send(request) {
    const body = await request.clone().text();
    const earlier = latest.get(body);
    if (earlier?.request.url.endsWith("/unsubscribe") && earlier.request.url !== request.url) throw new Error("unsubscribing");
    /** @type {Post} */
    const post = { request };
    if (earlier) earlier.later = post;
    latest.set(body, post);
    post.answer = insist(post).finally(() => post.later ?? latest.delete(body));
    return (await post.answer).clone();
  }

  /**
   * Repeats a POST until it is allowed or denied. The client takes an exception for a POST that changed nothing.
   * @param {Post} post
   */
  async function insist(post) {
    for (let failures = 0; !post.later && source.readyState !== CLOSED; failures++) {
      const opensBefore = opens;
      const signal = AbortSignal.timeout(POST_TIMEOUT_MS);
      const response = await fetch(post.request.clone(), { signal }).catch(() => undefined);
      // A stream that opened meanwhile lacks the channel, and the client asks again only for those it was allowed.
      if (response && !isTemporary(response.status) && opens === opensBefore && !post.later) return response;
      await new Promise((resolve) => setTimeout(resolve, pauseAfter(failures)));
    }
    if (post.later?.answer && post.later.request.url === post.request.url) return post.later.answer;
    throw new Error("no longer wanted");
  }

  return {
    /**
     * @param {string | URL} url
     * @param {EventSourceInit} options
     */
    eventSourceFactory(url, options) {
      source = new ResumingEventSource(url, options);
      source.addEventListener("open", () => opens++);
      return source;
    },

    /**
     * The package does not export its own HTTP client, so this makes the same requests.
     * @param {string} baseUrl
     * @param {string} uid
     */
    httpClientFactory: (baseUrl, uid) => ({
      /**
       * @param {string} path
       * @param {object} fields
       */
      createRequest: (path, fields) =>
        new Request(baseUrl + path, {
          method: "POST",
          credentials: "include",
          headers: { "Content-Type": "application/json", "X-XSRF-TOKEN": xsrfToken() },
          body: JSON.stringify({ uid, ...fields }),
        }),
      send,
    }),
  };
}

/** @param {number} status */
function isTemporary(status) {
  return status >= 500 || status === 408 || status === 429;
}

function xsrfToken() {
  return decodeURIComponent(globalThis.document?.cookie.match(/(?:^|;\s*)XSRF-TOKEN=([^;]*)/)?.[1] ?? "");
}
