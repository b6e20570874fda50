// What the scripts read from the page, and what they tell it.

// A gap often hits many tabs at once, and each refresh is a request to the app.
const REFRESH_WITHIN_MS = 2000;
// No time in seconds is this large, so it tells milliseconds apart.
const MOST_SECONDS = 1e11;

let refreshing = false;

/**
 * Says that messages were missed and cannot be had.
 * @param {{reason: string, identifier?: string, channel?: string | null}} detail
 */
export function reportGap(detail) {
  const event = new CustomEvent("tidewire:gap", { detail, bubbles: true, cancelable: true });
  if (!globalThis.document?.dispatchEvent(event) || refreshing || setting("gap") !== "refresh") return;
  refreshing = true;
  setTimeout(() => {
    refreshing = false;
    Reflect.get(window, "Turbo")?.visit(location.href, { action: "replace" });
  }, Math.random() * REFRESH_WITHIN_MS);
}

/** When the page says that it was rendered, in Unix seconds by the app's clock. */
export function renderedAt() {
  const text = setting("since");
  if (!text) return undefined;
  if (+text > 0 && +text < MOST_SECONDS) return +text;
  console.error(`data-tidewire-since must be Unix seconds, such as Time.current.to_f gives, not "${text}"`);
  return undefined;
}

/**
 * Turbo adds each visit's tag to those before it, so the last one counts.
 * @param {string} name
 */
function setting(name) {
  const attribute = `data-tidewire-${name}`;
  return [...document.querySelectorAll(`[${attribute}]`)].pop()?.getAttribute(attribute)?.trim();
}
