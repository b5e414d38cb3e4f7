// Follows a run that has not ended. Its log is only ever added as text.
const log = document.getElementById("log");

async function follow() {
  let after = log.dataset.after;
  for (;;) {
    const reply = await fetch(`${location.pathname}/log?after=${encodeURIComponent(after)}`).catch(() => null);
    // While the server restarts there is no reply, and the next try carries on from the same place.
    const page = reply?.ok && !reply.redirected ? await reply.json() : { text: "", next: after };
    if (page.complete && log.dataset.active) return location.reload();
    log.append(page.text);
    if (page.complete) return;
    after = page.next;
    await new Promise((resume) => setTimeout(resume, 1000));
  }
}

if (log?.dataset.after !== undefined) follow();
