//! The pool's logic, with no process or pipe.

use std::time::Duration;

use ringlog_plan::{HandlerProtocol, ProgramTarget};

use super::lines::{Capacity, HandlerHistory, Lines};
use super::protocol::{Event, ProtocolState};

fn started(protocol: HandlerProtocol, window: u32, transaction: Option<u32>, lines: &[&str]) -> ProtocolState {
    let (command, user, environment, dead_letters) = Default::default();
    let timeout = Duration::from_secs(1);
    let target = ProgramTarget {
        output_file: None,
        command,
        user,
        environment,
        handlers: 1,
        protocol,
        window,
        transaction,
        timeout,
        close_timeout: timeout,
        dead_letters,
    };
    let mut state = ProtocolState::new(&target);
    if protocol == HandlerProtocol::Omprog {
        assert_eq!(state.room().0, 0, "it has not said that it is ready");
        receive(&mut state, "OK\r\n");
    }
    state.queue_lines((0..).zip(lines.iter().map(|line| line.as_bytes())));
    state
}

fn send(state: &mut ProtocolState) -> String {
    let text = String::from_utf8(state.sendable().to_vec()).unwrap();
    state.note_sent(text.len());
    text
}

/// A byte at a time, as a pipe may give it.
fn receive(state: &mut ProtocolState, text: &str) -> Vec<Event> {
    let mut events = Vec::new();
    text.as_bytes().chunks(1).for_each(|byte| _ = state.receive(byte, &mut events).unwrap());
    events
}

#[test]
fn each_answer_in_a_transaction_commits_what_it_says() {
    let mut state = started(HandlerProtocol::Omprog, 1, Some(10), &["a", "b", "c", "d"]);
    for (said, answer, delivered) in [
        ("BEGIN TRANSACTION\n", "OK\n", &[][..]),
        ("a\n", "...DEFER_COMMIT\n", &[]),
        ("b\n", "PREVIOUS_COMMITTED\n", &[0]),
        ("c\n", "OK\n", &[1, 2]),
        ("d\n", "DEFER_COMMIT\n", &[]),
        ("COMMIT TRANSACTION\n", "OK\n", &[3]),
    ] {
        assert_eq!(send(&mut state), said);
        assert_eq!(receive(&mut state, answer), Vec::from_iter(delivered.iter().copied().map(Event::Delivered)));
    }
    assert!(state.is_idle());
}

#[test]
fn refusal_ends_a_transaction_without_a_commit() {
    let mut state = started(HandlerProtocol::Omprog, 3, Some(10), &["a", "b", "c", "d"]);
    assert_eq!(send(&mut state), "BEGIN TRANSACTION\na\nb\n");
    assert_eq!(receive(&mut state, "OK\nno\n"), [Event::Refused(vec![0, 1, 2, 3], "\"no\"".to_owned())]);
    assert_eq!(send(&mut state), "c\n");
    assert_eq!(receive(&mut state, "OK\nOK\n"), []);
    assert!(state.is_idle());
}

#[test]
fn answer_that_nobody_asked_for_or_that_never_ends_is_a_fault() {
    let mut byte = started(HandlerProtocol::Ack, 1, None, &["a"]);
    send(&mut byte);
    assert_eq!(receive(&mut byte, "1\r\n"), [Event::Delivered(0)]);
    assert!(byte.receive(b"1", &mut Vec::new()).unwrap_err().contains("no line was waiting"));
    let mut omprog = started(HandlerProtocol::Omprog, 1, None, &["a"]);
    assert!(omprog.receive(&[b'x'; 5000], &mut Vec::new()).unwrap_err().contains("more than 4096 bytes"));
}

#[test]
fn only_whole_answers_and_keep_alives_are_progress() {
    use HandlerProtocol::{Ack, Omprog};
    for (protocol, said, is_progress) in [
        (Ack, "\r\n\n", false),
        (Ack, "\n1", true),
        (Omprog, " O.", false),
        (Omprog, ".", true),
        (Omprog, "OK\n", true),
    ] {
        let mut state = started(protocol, 1, None, &["a"]);
        send(&mut state);
        assert_eq!(state.receive(said.as_bytes(), &mut Vec::new()), Ok(is_progress), "{said:?}");
    }
}

#[test]
fn line_without_an_answer_is_delivered_once_it_has_left_the_pipe() {
    let (mut state, mut events) = (started(HandlerProtocol::NoAck, 1, None, &["aa", "bb", "cc"]), Vec::new());
    assert_eq!(send(&mut state), "aa\nbb\ncc\n");
    state.note_read(4, &mut events);
    assert_eq!((events, state.end(4)), (vec![Event::Delivered(0)], (vec![1], vec![2])));
}

/// Some lines are poison, an outage comes and goes, and one of several slots may never work.
#[test]
fn only_poison_is_marked_dead() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (slots, window, outage) = (random.usize(1..5), random.usize(1..6), random.u32(..50)..random.u32(50..400));
        let broken_slot = (slots > 1 && random.bool()).then_some(0);
        let poison: Vec<u64> = (0..40).filter(|_| random.u8(..8) == 0).collect();
        let (mut lines, mut batch, mut delivered) = (Lines::default(), Vec::new(), Vec::new());
        let mut histories: Vec<HandlerHistory> = (0..slots).map(|_| HandlerHistory::default()).collect();
        for round in 0..20_000 {
            if lines.has_room(20) {
                lines.push(b"line");
            }
            let (slot, has_new_handler) = (random.usize(..slots), histories.iter().any(HandlerHistory::is_new));
            let capacity = Capacity { lines: window, bytes: usize::MAX, idle: true, has_new_handler, untried: true };
            lines.assign(&histories[slot], capacity, &mut batch);
            let works = !outage.contains(&round) && broken_slot != Some(slot);
            let rest = batch.split_off(batch.iter().take_while(|line| works && !poison.contains(line)).count());
            batch.iter().for_each(|&line| lines.delivered(line, &mut histories[slot]));
            delivered.extend(&batch);
            if !rest.is_empty() {
                histories[slot] = lines.failed(&rest, &histories[slot]);
            }
            assert!(lines.dead.iter().all(|(line, _)| poison.contains(line)), "seed {seed}");
            lines.take_dead();
            if lines.first >= 40 {
                break;
            }
        }
        delivered.sort_unstable();
        delivered.retain(|&line: &u64| line < 40);
        assert!(lines.first >= 40, "seed {seed} is stuck");
        assert_eq!(delivered, Vec::from_iter((0..40).filter(|line| !poison.contains(line))), "seed {seed}");
    }
}
