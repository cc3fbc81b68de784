import { Refusal, call } from "../core/api.js";
import { h } from "../core/dom.js";
import {
  bytes, counted, duration, hours, jobName, moment, money, number, percent, ratio, relative, sentence, stateName,
} from "../core/format.js";
import { jobLink, link, wholeNumber } from "../core/route.js";
import { now } from "../core/time.js";
import { jobActions } from "../parts/actions.js";
import { curvesCard } from "../parts/curves.js";
import { failureCard, slownessCard } from "../parts/diagnosis.js";
import { eventTable } from "../parts/event-table.js";
import { card, crumb, facts, labels, notice, pageHeader, prose, stateBadge, when } from "../parts/layout.js";
import { logsCard } from "../parts/logs.js";
import { callAt, pastMoment } from "../parts/time-control.js";
import { timelineCard } from "../parts/timeline.js";

const MOST_AHEAD = 12;
const MOST_EVENTS = 10;

export const title = ({ subject }) => `Job ${subject}`;
export const local = ["attempt", "worker"];

export async function load({ subject, params }, signal) {
  const id = wholeNumber(subject);
  if (id === undefined) throw new Refusal({ code: "not_found", message: "a job's id is a whole number" });
  const job = await call("GetJob", { id }, signal);
  const at = pastMoment(params) >= job.submitted ? pastMoment(params) : null;
  const hasRun = job.attempts.length > 0;
  const [{ events }, why, curves, usage] = await Promise.all([
    call("ListEvents", { job: id, limit: MOST_EVENTS }, signal),
    (at || job.ended == null) && callAt("ExplainJob", { id }, { at }, signal),
    hasRun && call("GetCurves", { job: id }, signal),
    hasRun && call("GetUsage", { job: id }, signal),
  ]);
  return { job, events, why, curves, usage, at };
}

function whyCard({ reason, details, ahead, estimated_start: start, assumes, time }, job, at) {
  const aside = at && h("a", { href: jobLink(job.id) }, "Back to now");
  const soon = start > time + 1 ? relative(start, time) : "Any moment";
  return card({ title: at ? `As it was on ${moment(at)}` : "Why it waits", aside },
    h("div.why",
      h("div.grow",
        h("p.reason", prose(reason)),
        details.length > 0 && h("ul", details.map((detail) => h("li", prose(detail)))),
        ahead.length > 0 && h("p.inline", h("span.muted", "Ahead of it:"),
          ahead.slice(0, MOST_AHEAD).map((id) => h("a", { href: jobLink(id, { at }) }, `job ${id}`)),
          ahead.length > MOST_AHEAD && h("span.muted", "and more"))),
      h("div.estimate",
        h("h3", "Estimated start"),
        h("p.figure", start == null ? "Not known" : soon),
        start != null && h("p", moment(start)),
        assumes && h("p.muted.small", sentence(`it assumes that ${assumes}`)))));
}

function notices(job) {
  const attempt = job.attempts.at(-1);
  const findings = attempt?.ended == null ? attempt?.findings ?? [] : [];
  const isSnoozed = job.ended == null && job.snoozed_until > now();
  return [
    job.message && notice(stateName(job.state) === "failed" ? "bad" : "", "How it ended", sentence(job.message)),
    job.delay_detail && notice("warn", "A pod cannot start", sentence(job.delay_detail)),
    job.in_doubt && notice("warn", "In doubt", "It comes from a backup, and may have run since. Release it if not."),
    findings.map(({ kind, evidence, since }) =>
      notice("warn", `Found ${kind}, ${relative(since)}`, evidence && sentence(evidence))),
    job.reclaim_at != null && notice("warn", `It will be stopped ${relative(job.reclaim_at)}`,
      "That is, if it stays idle and nobody snoozes it."),
    isSnoozed && notice("", "Snoozed", `It will not be stopped for idleness until ${moment(job.snoozed_until)}.`),
  ];
}

function gang({ name, workers, gpus, cpus, memory_bytes: memory }) {
  const each = [counted(gpus, "GPU"), cpus > 0 && counted(cpus, "CPU"), memory > 0 && bytes(memory)].filter(Boolean);
  return h("p", `${name && `${name}: `}${counted(workers || 1, "worker")} with ${each.join(", ")}`);
}

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function detailsCard(job) {
  const { spec, array, progress } = job;
  const jobsWith = (name, value) => value && h("a", { href: link("jobs", { [name]: value, state: "all" }) }, value);
  const checkpoint = job.checkpoints.at(-1);
  return card({ title: "Details" },
    facts([
      ["Team", jobsWith("team", job.team)],
      ["User", jobsWith("user", job.user)],
      ["Project", jobsWith("project", spec.project)],
      ["Labels", labels(spec.labels)],
      ["Priority", job.priority],
      ["Size", spec.roles.length > 0 && spec.roles.map(gang)],
      ["Models", spec.models.join(", ")],
      ["Pool", spec.pool],
      ["Preempt", spec.preempt],
      ["Time limit", spec.time_limit != null && duration(spec.time_limit)],
      ["Members", array && h("a", { href: link("jobs", { array: job.id, state: "all" }) },
        `${number(array.size)}: ${number(array.succeeded)} succeeded, ${number(array.failed)} failed`)],
      ["Array", job.array_id != null && h("a", { href: jobLink(job.array_id) }, `job ${job.array_id}`)],
      ["Step", progress?.step != null && number(progress.step)],
      ["Loss", typeof progress?.loss === "number" && progress.loss.toPrecision(4)],
      ["Checkpoint", checkpoint && h("span", { title: checkpoint.path }, relative(checkpoint.time))],
      ["Pods of", spec.origin && `${spec.origin.workload} in ${spec.origin.namespace}`],
      ["Image", spec.image && h("code", spec.image)],
      ["Command", spec.command.length > 0 && h("code.block", spec.command.map(shellWord).join(" "))],
    ]),
    job.redacted && h("p.muted.small", `Its command, labels and progress are for members of ${job.team} and admins.`));
}

function costCard({ total, currency }) {
  const isPriced = total.charges > 0;
  return card({ title: "Use and cost" }, facts([
    ["GPU-hours", hours(total.gpu_seconds)],
    ["Busy", percent(ratio(total.busy_gpu_seconds, total.busy_gpu_seconds + total.idle_gpu_seconds))],
    ["Cost", isPriced && money(total.cost, currency)],
    ["While idle", isPriced && money(total.idle_cost, currency)],
    ["Refunded", total.refunds > 0 && money(total.refunds, currency)],
    ["Per checkpoint", isPriced && total.cost_per_checkpoint != null && money(total.cost_per_checkpoint, currency)],
  ]));
}

export function view({ job, events, why, curves, usage, at }, { params }) {
  const name = [crumb("Jobs", link("jobs", { at })), h("span.clip", jobName(job)), stateBadge(job.state)];
  const summary = [`Job ${job.id} · ${counted(job.gpus, "GPU")} · submitted by ${job.user} `, when(job.submitted)];
  return [
    pageHeader(name, summary, jobActions(job)),
    notices(job),
    why && (at || why.kind !== "not_waiting") && whyCard(why, job, at),
    h("div.columns.ragged",
      h("div.stack",
        failureCard(job),
        !job.array && timelineCard(job),
        curves && curvesCard(curves),
        slownessCard(job),
        !job.array && logsCard(job, params),
        events.length > 0 && card(
          { title: "Events", aside: h("a", { href: link("events", { job: job.id }) }, "All events"), flush: true },
          eventTable(events, { isBrief: true }))),
      h("div.stack", detailsCard(job), usage?.total && costCard(usage))),
  ];
}
