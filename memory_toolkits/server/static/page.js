// Ties the page together: polling, the status line, and what the buttons do.

import { call, userId } from "./api.js";
import { byId, counted } from "./dom.js";
import { drawRecords, selectTab } from "./records.js";
import { forgetSpeaker, loadSettings, speaker } from "./settings.js";
import { drawOutgoing, drawTranscript } from "./transcript.js";

const POLL_MILLISECONDS = 1200;

let state = null;
let lastSeen = "";
let activity = null; // This page's own request under way, as a status.
let refreshes = 0;

function describe(status) {
  if (status === "generating_answer") return "Writing a reply…";
  const waiting = state.waiting ? `${counted(state.waiting, "message")} waiting` : "";
  if (status === "error") return `${waiting}, and it will be tried again. ${state.error}`;
  if (status === "updating_memory") return `Updating memory… ${waiting}`;
  const fallbacks = Object.values(state.fallbacks).reduce((sum, count) => sum + count, 0);
  return [
    state.failed.length ? `${counted(state.failed.length, "message")} not remembered.` : "Memory is up to date.",
    fallbacks ? `The model gave no usable reply in ${counted(fallbacks, "step")}.` : "",
  ].join(" ");
}

function showStatus(status, text) {
  byId("status").dataset.status = status;
  if (byId("status").textContent !== text) byId("status").textContent = text;
  byId("send").disabled = Boolean(activity);
  byId("flush").disabled = status !== "idle" || !state.pending;
}

function drawStatus() {
  const status = activity ?? state?.status;
  if (state) showStatus(status, describe(status));
}

async function refresh() {
  const ticket = ++refreshes;
  try {
    const fresh = await call("GET");
    const seen = JSON.stringify(fresh);
    const replying = activity === "generating_answer"; // Or the message could show twice.
    const transcript = seen !== lastSeen && !replying && (await call("GET", "/messages"));
    if (ticket !== refreshes) return;
    state = fresh;
    drawRecords(state, actions);
    if (transcript && activity !== "generating_answer") {
      lastSeen = seen;
      drawOutgoing(null);
      drawTranscript(transcript.messages);
    }
    drawStatus();
  } catch (error) {
    if (ticket === refreshes) showStatus("offline", error.message);
  }
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

function showProblem(text) {
  Object.assign(byId("problem"), { textContent: text, hidden: !text });
}

// Runs one request of the user's, and shows its failure until the next.
async function act(status, work) {
  if (activity) return showProblem("Wait for the request that is under way.");
  activity = status;
  showProblem("");
  drawStatus();
  try {
    await work();
    showProblem("");
  } catch (error) {
    showProblem(error.message);
  }
  activity = null;
  lastSeen = "";
  await refresh();
}

const update = (method, path) => act("updating_memory", () => call(method, path));

const actions = {
  forget(fact) {
    const also = "The messages that stated it, the replies since then and its profiles go too.";
    if (confirm(`Forget “${fact.text}”?\n\n${also}`)) update("DELETE", `/facts/${fact.id}`);
  },
  retry: () => update("POST", "/retry"),
  discard: (message) => update("DELETE", `/messages/${message.id}`),
};

// The day on which something was said is the day where the user is.
function localTime() {
  const now = new Date();
  return new Date(now - now.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

async function send(text) {
  byId("text").value = "";
  drawOutgoing(text);
  try {
    await call("POST", "/chat", { text, speaker: speaker(), time: localTime() });
  } catch (error) {
    drawOutgoing(null);
    byId("text").value = [text, byId("text").value].join("\n").trim();
    throw new Error(`No reply, so the message was not stored. ${error.message}`);
  }
}

function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

onSubmit("composer", () => {
  const text = byId("text").value.trim();
  if (text) act("generating_answer", () => send(text));
});
onSubmit("switch-user", () => {
  location.search = new URLSearchParams({ user: byId("user").value });
});
byId("user").addEventListener("change", () => byId("switch-user").requestSubmit());
byId("text").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("flush").addEventListener("click", () => {
  selectTab("profiles");
  update("POST", "/flush-profiles");
});
byId("forget-user").addEventListener("click", async () => {
  if (!confirm(`Delete all messages, memories and settings of “${userId}”?`)) return;
  byId("settings").close();
  await act("updating_memory", () => call("DELETE").then(forgetSpeaker));
  loadSettings();
});
for (const button of byId("views").children) {
  button.addEventListener("click", () => {
    document.body.dataset.view = button.dataset.view;
    for (const each of byId("views").children) each.setAttribute("aria-pressed", each === button);
  });
}

byId("user").value = userId;
loadSettings();
poll();
