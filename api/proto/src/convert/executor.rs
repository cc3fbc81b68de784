use muster_ledger::{AttemptId, Exit, Invalid, JobId, KnownWorker, Name, News, Report, WorkerId};

use super::names;
use crate::v1;
use crate::v1::report::News as Sent;

impl From<v1::WorkerId> for WorkerId {
    fn from(id: v1::WorkerId) -> Self {
        Self { attempt: AttemptId { job: JobId(id.job), number: id.attempt }, rank: id.rank }
    }
}

impl From<WorkerId> for v1::WorkerId {
    fn from(id: WorkerId) -> Self {
        Self { job: id.attempt.job.0, attempt: id.attempt.number, rank: id.rank }
    }
}

impl TryFrom<v1::KnownWorker> for KnownWorker {
    type Error = Invalid;

    fn try_from(worker: v1::KnownWorker) -> Result<Self, Invalid> {
        let size = (&worker.size.unwrap_or_default()).try_into()?;
        Ok(Self { id: worker.id.unwrap_or_default().into(), gpus: names(worker.gpu_uuids), size })
    }
}

impl From<&KnownWorker> for v1::KnownWorker {
    fn from(worker: &KnownWorker) -> Self {
        Self { id: Some(worker.id.into()), gpu_uuids: super::texts(&worker.gpus), size: Some((&worker.size).into()) }
    }
}

impl TryFrom<v1::Report> for Report {
    type Error = Invalid;

    fn try_from(report: v1::Report) -> Result<Self, Invalid> {
        let one_line =
            |text: String| Name::from(text.chars().filter(|c| !c.is_control()).take(200).collect::<String>());
        let news = match report.news.ok_or_else(|| Invalid::new("news", "is missing, or newer than this server"))? {
            Sent::Started(started) => News::Started { port: started.port.and_then(|port| port.try_into().ok()) },
            Sent::Saved(saved) => News::Checkpoint { path: saved.path.into(), offset: saved.offset },
            Sent::ExitCode(code) => News::Ended(Exit::Code(code)),
            Sent::Signal(signal) => News::Ended(Exit::Signal(signal)),
            Sent::NeverStarted(_) => News::Ended(Exit::NeverStarted),
            Sent::Refused(reason) => News::Ended(Exit::Refused(one_line(reason))),
            Sent::Obeyed(_) => News::Ended(Exit::Obeyed),
            Sent::Lost(_) => News::Ended(Exit::Lost),
        };
        Ok(Self { worker: report.worker.unwrap_or_default().into(), news })
    }
}

impl From<&Report> for v1::Report {
    fn from(report: &Report) -> Self {
        let news = match &report.news {
            News::Started { port } => Sent::Started(v1::report::Started { port: port.map(Into::into) }),
            News::Checkpoint { path, offset } => {
                Sent::Saved(v1::report::Saved { path: path.to_string(), offset: *offset })
            }
            News::Ended(Exit::Code(code)) => Sent::ExitCode(*code),
            News::Ended(Exit::Signal(signal)) => Sent::Signal(*signal),
            News::Ended(Exit::NeverStarted) => Sent::NeverStarted(true),
            News::Ended(Exit::Refused(reason)) => Sent::Refused(reason.to_string()),
            News::Ended(Exit::Obeyed) => Sent::Obeyed(true),
            News::Ended(Exit::Lost) => Sent::Lost(true),
        };
        Self { worker: Some(report.worker.into()), news: Some(news) }
    }
}
