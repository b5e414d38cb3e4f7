//! Notices as Slack, Teams and other receivers take them.

use serde_json::{Value, json};

use crate::{
    config::receiver::{Event, Format},
    digest,
    notice::{Message, Notice},
    run::Op,
    text::{clip, one_line},
};

const MAX_LINES: usize = 15;

/// How many notices one message may stand for.
pub fn capacity(format: Format) -> usize {
    if format == Format::Json { 1 } else { 500 }
}

/// Takes at least one notice, and at most [`capacity`]. They are of one repository.
pub fn message(format: Format, notices: &[Notice]) -> Message {
    let id = format!("msg_{}", &digest(notices.iter().map(|notice| &notice.id))[..32]);
    let mut sorted: Vec<_> = notices.iter().collect();
    sorted.sort_by_key(|notice| (notice.event, notice.at));
    let body = match format {
        Format::Slack => slack(&sorted),
        Format::Teams => teams(&sorted),
        Format::Json => plain_json(sorted[0]),
    };
    Message { id, body: body.to_string() }
}

fn plain_json(notice: &Notice) -> Value {
    json!({
        "type": format!("stack.{}", notice.event.name()),
        "timestamp": notice.at.to_string(),
        "data": {
            "repository": notice.repo,
            "stack": notice.stack,
            "op": notice.op,
            "outcome": notice.outcome,
            "actor": notice.actor,
            "commit": notice.commit,
            "pull": notice.pull,
            "summary": notice.summary,
            "link": notice.link,
        },
    })
}

fn icon_and_words(event: Event) -> (&'static str, &'static str) {
    match event {
        Event::Failed => ("❌", "failed"),
        Event::VerifyFailed => ("❌", "deployed but not verified"),
        Event::TeardownFailed => ("❌", "not torn down"),
        Event::Held => ("✋", "held"),
        Event::Drift => ("⚠️", "drifted"),
        Event::Stale => ("⚠️", "stale"),
        Event::DriftEnded => ("✅", "free of drift"),
        Event::Deployed => ("✅", "deployed"),
    }
}

fn happened(notice: &Notice) -> String {
    match (notice.event, notice.op) {
        (Event::Deployed, Op::Destroy) => "destroyed".into(),
        (Event::Failed | Event::Held, op) => format!("{} {}", op.noun(), notice.outcome.words()),
        (event, _) => icon_and_words(event).1.into(),
    }
}

fn title(notices: &[&Notice]) -> String {
    if let [only] = notices {
        return format!("{} {} in {}", only.stack, happened(only), only.repo);
    }
    let mut totals = Vec::new();
    for alike in notices.chunk_by(|a, b| a.event == b.event) {
        totals.push(format!("{} {}", alike.len(), icon_and_words(alike[0].event).1));
    }
    format!("Stacks of {}: {}", notices[0].repo, totals.join(", "))
}

fn line(notice: &Notice) -> String {
    let mut who = format!("{}, {}", clip(&notice.actor, 100), notice.commit.short());
    if let Some(number) = notice.pull {
        who += &format!(", #{number}");
    }
    let icon = icon_and_words(notice.event).0;
    one_line(&format!("{icon} {} {} ({who}): {}", notice.stack, happened(notice), notice.summary))
}

fn more(notices: &[&Notice]) -> Option<String> {
    (notices.len() > MAX_LINES).then(|| format!("…and {} more.", notices.len() - MAX_LINES))
}

/// Every mention and link of Slack's begins with `<`.
fn for_slack(text: &str) -> String {
    one_line(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn slack(notices: &[&Notice]) -> Value {
    // Without `verbatim`, Slack would make a mention of a bare `@channel`.
    let section = |text: String| json!({"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": true}});
    let title = for_slack(&clip(&title(notices), 400));
    let mut blocks = vec![section(format!("*{title}*"))];
    for notice in notices.iter().take(MAX_LINES) {
        let link = notice.link.as_ref().map_or(String::new(), |link| format!(" <{}|Details>", for_slack(link)));
        blocks.push(section(for_slack(&line(notice)) + &link));
    }
    blocks.extend(more(notices).map(section));
    json!({"text": title, "blocks": blocks})
}

/// A `TextRun` is never read as Markdown, as a `TextBlock` would be.
fn teams(notices: &[&Notice]) -> Value {
    let paragraph = |runs: Vec<Value>| json!({"type": "RichTextBlock", "inlines": runs});
    let text = |text: String| json!({"type": "TextRun", "text": text.replace('<', "<\u{200b}")});
    let mut heading = text(one_line(&clip(&title(notices), 400)));
    heading["weight"] = "Bolder".into();
    let mut body = vec![paragraph(vec![heading])];
    for notice in notices.iter().take(MAX_LINES) {
        let mut runs = vec![text(line(notice) + " ")];
        if let Some(link) = &notice.link {
            runs.push(
                json!({"type": "TextRun", "text": "Details", "selectAction": {"type": "Action.OpenUrl", "url": link}}),
            );
        }
        body.push(paragraph(runs));
    }
    body.extend(more(notices).map(|more| paragraph(vec![text(more)])));
    let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": body});
    json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{Timestamp, rules::examples::commit, run::Outcome};

    pub fn notice(number: u64, event: Event, summary: &str) -> Notice {
        Notice {
            id: number.to_string(),
            event,
            at: Timestamp(number * 1000),
            repo: "acme/infra".into(),
            stack: format!("app{number}/prod").parse().unwrap(),
            op: Op::Up,
            outcome: Outcome::Failed,
            actor: "writer".into(),
            commit: commit('1'),
            pull: Some(7),
            summary: summary.into(),
            link: Some("https://stackturn.example.com/runs/1".into()),
        }
    }

    #[test]
    fn no_text_can_mention_anyone() {
        let hostile = "<!channel> <@U1> <at>all</at> <https://example.com|x>";
        let notices = [Notice { actor: hostile.into(), repo: hostile.into(), ..notice(1, Event::Failed, hostile) }];
        let slack = message(Format::Slack, &notices).body;
        assert_eq!(slack.matches('<').count(), 1, "only our own link: {slack}");
        assert!(!message(Format::Teams, &notices).body.contains("<at>"));
    }

    #[test]
    fn a_grouped_message_has_the_failures_first_and_stays_within_the_limits() {
        let mut notices: Vec<_> = (0..499).map(|number| notice(number, Event::Deployed, &"&".repeat(300))).collect();
        notices.push(notice(499, Event::Failed, "denied"));
        let slack: Value = serde_json::from_str(&message(Format::Slack, &notices).body).unwrap();
        assert_eq!(slack["text"], "Stacks of acme/infra: 1 failed, 499 deployed");
        let texts: Vec<_> =
            slack["blocks"].as_array().unwrap().iter().map(|block| block["text"]["text"].as_str().unwrap()).collect();
        assert_eq!(
            texts[1],
            "❌ app499/prod deploy failed (writer, 1111111, #7): denied <https://stackturn.example.com/runs/1|Details>"
        );
        assert_eq!(texts.last(), Some(&"…and 485 more."));
        assert!(texts.len() <= 50 && texts.iter().all(|text| text.len() <= 3000));
        assert!(message(Format::Teams, &notices).body.len() < 28_000);
    }
}
