// Keeps a page up to date. The server renders everything: this only swaps the parts that are marked `data-live`, fetches
// those marked `data-slow` in a request of their own, and adds to the log as text.
const main = document.getElementById("main");
const connection = document.getElementById("connection");

class SignedOut extends Error {}

const pause = (seconds) => new Promise((resume) => setTimeout(resume, seconds * 1000));

/** Tries until the server answers, so that a restart loses nothing. */
async function get(url) {
  for (;;) {
    const reply = await fetch(url).catch(() => null);
    if (reply?.redirected) throw new SignedOut();
    const text = reply?.ok ? await reply.text().catch(() => null) : null;
    if (text !== null) {
      connection.replaceChildren();
      return text;
    }
    connection.textContent = "This page cannot be updated at the moment, and may be out of date. It keeps trying.";
    await pause(3);
  }
}

function showSignedOut(error) {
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
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
  if (sent.get(fresh.id) === fresh.outerHTML || isSelected) return !isSelected;
  const focused = part.contains(document.activeElement) ? document.activeElement.getAttribute("href") : null;
  sent.set(fresh.id, fresh.outerHTML);
  part.replaceWith(fresh);
  if (focused) fresh.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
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
  if (!target.matches("[data-fold]")) return;
  for (const resource of target.closest(".diff").querySelectorAll(".resource")) {
    resource.open = target.dataset.fold === "open";
  }
});

document.documentElement.classList.add("has-script");
followPage().catch(showSignedOut);
const log = document.getElementById("log");
if (log) followLog(log).catch(showSignedOut);
