// The script tag's entry. Action Cable's client takes WebSocket from the global when its module loads.
import { PLAIN, RESUMING, ResumingWebSocket } from "./socket.js";

// Only Rails' own client offers this, and only it is known to subscribe again at a second welcome.
const STOCK_CLIENT = "actioncable-unsupported";
// Turbo runs the tag again whenever one of its attributes differs.
const INSTALLED = Symbol.for("tidewire");

const scriptURL = document.currentScript?.getAttribute("src");

/** @param {string | URL | null} [url] */
const hostOf = (url) => new URL(url ?? "", location.href).host;

/**
 * The relay is on the host that served this script, or on the one that the page names for Action Cable.
 * @param {string | URL} url
 * @param {string | string[]} [protocols]
 */
function isCableToRelay(url, protocols) {
  const offered = [protocols].flat();
  const cableURL = document.querySelector("meta[name=action-cable-url]")?.getAttribute("content");
  return (
    offered.includes(PLAIN) &&
    offered.includes(STOCK_CLIENT) &&
    !offered.includes(RESUMING) &&
    [hostOf(scriptURL), hostOf(cableURL)].includes(hostOf(url))
  );
}

if (!Reflect.has(window, INSTALLED)) {
  Reflect.set(window, INSTALLED, true);
  window.WebSocket = new Proxy(WebSocket, {
    // A subclass must get an instance of itself.
    construct: (native, /** @type {[string, string[]]} */ args, target) =>
      target.prototype === native.prototype && isCableToRelay(...args)
        ? new ResumingWebSocket(...args)
        : Reflect.construct(native, args, target),
  });
}
