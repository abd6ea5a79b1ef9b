use ringlog_syslog::*;

use crate::support::*;

const STREAM: &[u8] = b"<38>Mar 14 09:26:07 host sshd[812]: secret x\n<13>bare \x1b\xff\"\n\
    <189>7: sw1: Mar  1 2025 00:01:02 PST: %A-1-B: x\n39 <13>1 - h a - - [id a=\"\\\"\" a=\"b\"] one\nx";

#[test]
fn no_stage_allocates_for_a_message() {
    let (input, zone) = (Input::network(), paris());
    let (mut framer, mut parser) = (Framer::new(Framing::Auto, 999), input.parser());
    let mut chain = FilterChain::new(&from_ron::<Vec<Filter>>(EVERY_CHANGE));
    let formats = standard_formats().into_iter().chain([template(EVERY_FIELD)]);
    let mut formatters: Vec<_> = formats.map(|format| Formatter::new(&format, paris())).collect();
    let path: PathTemplate = "/log/{host}/{date}".parse().unwrap();
    let (mut messages, mut records, mut out) = (BatchWriter::default(), BatchWriter::default(), Vec::new());
    let mut pass = || {
        messages.clear();
        records.clear();
        out.clear();
        messages.begin_run(&input.envelope);
        framer.feed(STREAM, |bytes, truncated| messages.push_message(bytes, truncated));
        let run = runs(messages.bytes()).next().unwrap().unwrap();
        records.begin_run(&run.envelope);
        for message in run.messages() {
            records.push_record(&chain.apply(parser.parse(&run.envelope, message.unwrap(), None)).1);
        }
        let run = runs(records.bytes()).next().unwrap().unwrap();
        assert_eq!(run.count(), 4);
        for record in run.records().map(Result::unwrap) {
            formatters.iter_mut().for_each(|formatter| formatter.write(&record, &mut out));
            path.render(&record, &zone, &mut out);
        }
    };
    // The first passes size the buffers.
    (0..3).for_each(|_| pass());
    assert_eq!(allocation_counter::measure(pass).count_total, 0);
}

#[test]
fn idle_framer_holds_no_memory() {
    let mut framer = Framer::new(Framing::Auto, 999);
    let heap = allocation_counter::measure(|| STREAM.chunks(7).for_each(|read| framer.feed(read, |_, _| {})));
    assert!(heap.count_total > 0);
    assert_eq!((framer.pending(), heap.bytes_current), (0, 0));
}
