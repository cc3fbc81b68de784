//! Traces as people save them.

use muster_ledger::{MilliGpus, Span, Time};
use muster_simulation::trace::{ReadOptions, Trace, TraceError, unpack};

const CLEAN: &str = "job_id,vc,gpu_num,submit_time,duration\na,103959,1,2020-09-01 \
                     00:00:03,97.5\nb,0e4a51,12,2020-09-13 13:00:00,1200\n";

type Job = (String, String, MilliGpus, Time, Span);

fn read_with(bytes: &[u8], options: &ReadOptions) -> Result<Vec<Job>, TraceError> {
    let jobs = Trace::read(&unpack(bytes)?, options)?.jobs.into_iter();
    Ok(jobs.map(|job| (job.id.to_string(), job.team.to_string(), job.size.gpus, job.submit, job.duration)).collect())
}

fn read(text: &str) -> Result<Vec<Job>, TraceError> {
    read_with(text.as_bytes(), &ReadOptions::default())
}

fn with_dates(first: &str, second: &str) -> String {
    CLEAN.replace("2020-09-01 00:00:03", first).replace("2020-09-13 13:00:00", second)
}

#[test]
fn other_spellings_give_the_clean_files_jobs() {
    let clean = read(CLEAN).unwrap();
    assert_eq!(clean[1], ("b".into(), "0e4a51".into(), MilliGpus::whole(12), Time(1_083_597_000), Span::seconds(1200)));
    for text in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ";").replace("97.5", "97,5").replace("1200", "1.200"),
        CLEAN.replace("1200", "\"1,200\""),
        CLEAN.replace("1200", "00:20:00"),
        format!("Jobs, September\n\n{}\n,,,,\n", CLEAN.replace("\nb", "\n\n\nb")),
        "Duration,GPU \
         Num,VC,Submit_Time,JOB_ID\n97.5,1.0,103959,2020-09-01T00:00:03Z,a\n1200,12,0e4a51,2020-09-13T15:00:00+02:00,b"
            .into(),
        with_dates("01/09/2020 00:00:03", "13/09/2020 13:00"),
        with_dates("9/1/2020 12:00:03 AM", "9/13/2020 1:00 PM"),
        with_dates("01.09.2020 00:00:03", "13.09.2020 13:00:00"),
        with_dates("1 Sep 2020 00:00:03", "\"Sep 13, 2020 13:00:00\""),
    ] {
        assert_eq!(read(&text).as_ref(), Ok(&clean), "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut gzip, &utf16).unwrap();
    assert_eq!(read_with(&gzip.finish().unwrap(), &ReadOptions::default()), Ok(clean));
}

#[test]
fn what_is_ambiguous_or_wrong_is_refused_with_its_row() {
    for (text, expected) in [
        (with_dates("01/09/2020 00:00", "02/09/2020 00:00"), "row 2: its dates could have the day or the month first"),
        (CLEAN.replace("97.5", "97").replace("1200", "\"1,200\""), "row 3: its commas or points could mark"),
        (
            CLEAN.replace(',', ";").replace("97.5", "97").replace("1200", "1.200"),
            "row 3: its commas or points could mark",
        ),
        (CLEAN.replace("\nb", "\n\nb").replace("1200", "soon"), "row 4: duration is \"soon\""),
        (CLEAN.replace("97.5", "97,5"), "row 2: has 6 cells"),
        (
            CLEAN.replace("duration", "run_time"),
            "row 1: no column gives duration. Say which to use, as in --map duration=COLUMN",
        ),
    ] {
        let error = read(&text).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    let options = ReadOptions { map: vec!["duration=Run Time".parse().unwrap()], ..ReadOptions::default() };
    assert_eq!(read_with(CLEAN.replace("duration", "run_time").as_bytes(), &options), read(CLEAN));
}

#[test]
fn sacct_keeps_jobs_and_counts_the_rest() {
    let dump = "JobID|JobName|Account|Submit|Start|ElapsedRaw|AllocTRES
7|a|b|nlp|2026-01-01T00:00:00|2026-01-01T00:00:05|60|cpu=2,gres/gpu:h100=16,gres/gpu=16,node=2
7.batch|batch|nlp|2026-01-01T00:00:05|2026-01-01T00:00:05|60|gres/gpu=8
8_1|two
lines|nlp|2026-01-01T00:01:00|2026-01-01T00:01:00|5|gres/gpu:a100=1,gres/gpumem=80G
9|cpu|nlp|2026-01-01T00:02:00|2026-01-01T00:02:00|5|cpu=1,node=1
10|waiting|nlp|2026-01-01T00:03:00|Unknown|0|";
    let trace = Trace::read(dump.as_bytes(), &ReadOptions::default()).unwrap();
    assert_eq!(
        trace.jobs.iter().map(|job| (job.id.as_str(), job.size.gpus.0)).collect::<Vec<_>>(),
        [("7", 16_000), ("8_1", 1000)]
    );
    assert_eq!(
        Vec::from_iter(trace.left_out),
        [("a step of a job, not a job", (1, 3)), ("it never started", (1, 7)), ("no GPU", (1, 6))]
    );
}
