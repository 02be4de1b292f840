// The status line: what the memory is doing, or what keeps it from doing so.

import { byId, counted } from "./dom.js";

const PATIENT_SECONDS = 3; // A longer wait is explained.

function describeWork(status, state) {
  const seconds = state.busy_seconds >= PATIENT_SECONDS ? state.busy_seconds : 0;
  if (status === "generating_answer") {
    if (!seconds || state.status !== status) return "Writing a reply…";
    const end = `The wait ends after ${state.reply_seconds} s`;
    return `Waiting for the model to reply, for ${seconds} s so far. ${end}, or you can cancel it.`;
  }
  const other = state.rebuilding ? "A rebuild is waiting" : "";
  const waiting = state.waiting ? `${counted(state.waiting, "message")} waiting` : other;
  if (status === "error") return `${waiting || "A batch is waiting"}, and it will be tried again. ${state.error}`;
  const slow = seconds && `The model has been at this step for ${seconds} s.`;
  return ["Updating memory…", waiting && `${waiting}.`, slow].filter(Boolean).join(" ");
}

// The status, its text, and whether an idle memory lacks something.
// `activity` is this page's own request, which `state` may not show yet.
export function describe(state, activity, unsent) {
  if (state.lost_keys.length) {
    const waiting = state.waiting ? ` ${counted(state.waiting, "message")} waiting.` : "";
    return ["error", `The server has restarted. Enter your API key again in Settings.${waiting}`];
  }
  if (state.retrying) return ["error", `${state.retrying.replace(/\.$/, "")}. Trying again…`];
  const status = activity ?? state.status;
  if (status !== "idle") return [status, describeWork(status, state)];
  if (state.flush_error) return ["error", `The flush failed. ${state.flush_error}`];
  const missing = [
    unsent ? `${counted(unsent, "message")} not sent.` : "",
    state.failed.length ? `${counted(state.failed.length, "message")} not remembered.` : "",
  ].join(" ").trim();
  const fallbacks = Object.values(state.fallbacks).reduce((sum, count) => sum + count, 0);
  const improvised = fallbacks ? ` The model gave no usable reply in ${counted(fallbacks, "step")}.` : "";
  return [status, (missing || "Memory is up to date.") + improvised, Boolean(missing || improvised)];
}

export function showStatus(status, text, isLacking = false) {
  byId("status").classList.toggle("lacking", isLacking);
  byId("status").dataset.status = status;
  if (byId("status").textContent !== text) byId("status").textContent = text;
}

export function showProblem(text) {
  Object.assign(byId("problem"), { textContent: text, hidden: !text });
}
