// Keeps a page up to date. The server renders everything: this only swaps the parts that are marked `data-live`, fetches
// those marked `data-slow` in a request of their own, and adds to the log as text.
const main = document.getElementById("main");
const connection = document.getElementById("connection");

class SignedOut extends Error {}
/** The page is no longer there for this person. The message is the page that says so. */
class Closed extends Error {}

const pause = (seconds) => new Promise((resume) => setTimeout(resume, seconds * 1000));

/** Tries until the server answers, so that a restart loses nothing. */
async function get(url) {
  for (;;) {
    const reply = await fetch(url).catch(() => null);
    if (reply?.redirected) throw new SignedOut();
    if ([403, 404, 409].includes(reply?.status)) throw new Closed(await reply.text());
    const text = reply?.ok ? await reply.text().catch(() => null) : null;
    if (text !== null) {
      connection.replaceChildren();
      return text;
    }
    connection.textContent = "This page cannot be updated at the moment, and may be out of date. It keeps trying.";
    await pause(3);
  }
}

function showEnd(error) {
  if (error instanceof Closed) {
    const page = new DOMParser().parseFromString(error.message, "text/html").getElementById("main");
    if (page) main.replaceChildren(...page.childNodes);
    else location.reload();
    document.title = "Stackturn";
    connection.replaceChildren();
    return;
  }
  if (!(error instanceof SignedOut)) throw error;
  const link = document.createElement("a");
  link.href = `/signin?next=${encodeURIComponent(location.pathname + location.search)}`;
  link.textContent = "Sign in again";
  connection.replaceChildren("Your session has ended, so this page is no longer updated. ", link);
}

/** Each part as the server last sent it. What someone has folded or typed stays until that changes. */
const sent = new Map([...main.querySelectorAll("[data-live], [data-slow]")].map((part) => [part.id, part.outerHTML]));

function swap(fresh) {
  const part = document.getElementById(fresh.id);
  if (!part) return true;
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
  if (sent.get(fresh.id) === fresh.outerHTML || isSelected) return !isSelected;
  const focused = part.contains(document.activeElement) ? document.activeElement.getAttribute("href") : null;
  // Several links may have one address, so their row and their place in it tell them apart.
  const namesakes = (root) => [...root.querySelectorAll(`[href="${CSS.escape(focused)}"]`)];
  const rowOf = (link) => link.closest("tr, li")?.querySelector("a[href]").getAttribute("href");
  const row = focused && rowOf(document.activeElement);
  const inRow = (root) => namesakes(root).filter((link) => rowOf(link) === row);
  const place = focused && inRow(part).indexOf(document.activeElement);
  sent.set(fresh.id, fresh.outerHTML);
  part.replaceWith(fresh);
  if (focused) (inRow(fresh)[place] ?? namesakes(fresh)[0])?.focus({ preventScroll: true });
  return true;
}

/** Returns after how many seconds to do it again, or NaN for never. */
async function update(flag, selector) {
  const url = new URL(location);
  url.searchParams.delete("full");
  url.searchParams.set(flag, "1");
  const page = new DOMParser().parseFromString(await get(url), "text/html");
  document.title = page.title;
  const swapped = [...page.querySelectorAll(selector)].map(swap);
  return swapped.includes(false) ? 1 : Number(page.getElementById("main").dataset.refresh);
}

async function followPage() {
  let version;
  for (let seconds = Number(main.dataset.refresh); seconds; seconds = await update("live", "[data-live]")) {
    const present = main.querySelector("[data-version]")?.dataset.version;
    if (present !== version) await update("full", "[data-slow]");
    version = present;
    do await pause(seconds);
    while (document.hidden);
  }
}

async function followLog(log) {
  log.scrollTop = log.scrollHeight;
  for (let after = log.dataset.after; after !== undefined; await pause(1)) {
    const page = JSON.parse(await get(`${location.pathname}/log?after=${encodeURIComponent(after)}`));
    // Someone who has scrolled up is reading.
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    log.append(page.text);
    if (isAtEnd) log.scrollTop = log.scrollHeight;
    after = page.complete ? undefined : page.next;
  }
}

function find(input) {
  const diff = input.closest(".diff");
  const wanted = input.value.trim().toLowerCase();
  const has = (element) => element?.textContent.toLowerCase().includes(wanted);
  for (const resource of diff.querySelectorAll(".resource")) {
    resource.hidden = !has(resource);
    if (wanted) resource.open = true;
  }
  diff.querySelector("[data-no-match]").hidden = diff.querySelector(".resource:not([hidden])") !== null;
}

main.addEventListener("input", ({ target }) => {
  if (target.matches("[data-find]")) find(target);
});
main.addEventListener("click", ({ target }) => {
  if (target.matches("[data-back]")) history.back();
  if (!target.matches("[data-fold]")) return;
  for (const resource of target.closest(".diff").querySelectorAll(".resource")) {
    resource.open = target.dataset.fold === "open";
  }
});

// A second click would leave the first one's answer unread, and that may hold a new token.
main.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => form.removeAttribute("aria-busy"), 5000);
});

document.documentElement.classList.add("has-script");
followPage().catch(showEnd);
const log = document.getElementById("log");
if (log) followLog(log).catch(showEnd);
