// Whose memory the page shows: the User box, and the list of sessions.

import { call, openUser, pageOf, request, userId, whyRefused } from "./api.js";
import { byId, html } from "./dom.js";

const MOST_OTHERS = 200;

function resetBox() {
  byId("user").value = userId;
  checkBox();
}

function checkBox() {
  byId("user").setCustomValidity(whyRefused(byId("user").value));
  byId("switch").hidden = byId("user").value === userId;
}

function drawSession({ id, speaker, last_message: last }) {
  const said = last ? `${last.time.slice(0, 16).replace("T", " ")} · ${last.text.slice(0, 90) || "Forgotten"}` : "No messages yet";
  const link = html(
    "a",
    { class: "card", href: pageOf(id), "aria-current": id === userId },
    html("span", { class: "labels" }, html("strong", {}, id), speaker && html("span", { class: "chip person" }, speaker)),
    html("span", { class: "quiet" }, said),
  );
  return html("li", {}, link);
}

async function listSessions() {
  const [{ sessions }, { users }] = await Promise.all([call("GET", "/sessions"), request("GET", "/v1/users")]);
  byId("own-sessions").replaceChildren(...sessions.map(drawSession));
  const others = users.filter((id) => !sessions.some((session) => session.id === id));
  const links = others.slice(0, MOST_OTHERS).map((id) => html("a", { class: "chip", href: pageOf(id) }, id));
  const title = others.length > MOST_OTHERS ? `The first ${MOST_OTHERS} of ${others.length} other users:` : "Other users:";
  byId("other-users").replaceChildren(...(links.length ? [html("span", { class: "quiet" }, title), ...links] : []));
}

byId("open-sessions").addEventListener("click", () => {
  byId("sessions-problem").textContent = "";
  byId("sessions").showModal();
  listSessions().catch((error) => (byId("sessions-problem").textContent = error.message));
});
byId("user").addEventListener("input", checkBox);
byId("switch-user").addEventListener("submit", (event) => {
  event.preventDefault();
  openUser(byId("user").value);
  resetBox(); // Back may bring this page again just as it was left.
});
addEventListener("pagehide", () => {
  for (const id of ["sessions", "settings"]) byId(id).close();
  resetBox();
});
resetBox();
