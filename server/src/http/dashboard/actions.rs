//! The buttons that a viewer is offered, and the two requests behind each: one that asks, and one that acts.

use anyhow::Result;
use axum::{
    Form,
    extract::{Path, Query, State},
    http::StatusCode,
    response::Redirect,
};
use maud::{Markup, html};
use stackturn_core::{
    Fault, Secret,
    config::Settings,
    run::{Cause, Op, Outcome, Run},
    stack_record::StackRecord,
};
use stackturn_store::Sealer;

use super::{
    Fields, confirm,
    frame::{HtmlError, Page},
    once,
    parts::{stack_path, with_query},
    run, stack,
    viewer::Viewer,
};
use crate::{
    http::{App, Failure, Shared},
    inventory,
    operations::{Answers, Kind, Operation, Performed, Preview, Target},
};

/// A link to the operation's page, if there is something to do and the viewer may do it.
pub async fn offer(app: &App, viewer: &Viewer, kind: Kind, target: Target, settings: &Settings) -> Markup {
    let mut pairs = vec![("id", StackRecord::id(&target.stack_record.repo, &target.stack_record.stack))];
    if let Some(run) = &target.run {
        pairs[0].1 = run.id.to_string();
    }
    pairs.extend(target.pull.map(|number| ("pull", number.to_string())));
    let pairs: Vec<_> = pairs.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let path = with_query(&format!("/actions/{}", kind.name()), &pairs);
    let label = async {
        let operation = Operation::load(&app.engine, &app.tables, kind, target).await?;
        let may = async { Ok(operation.refusal(&app.engine, viewer.operator(), settings).await?.is_none()) };
        // Only a running run's page asks again and again.
        let may = if kind == Kind::Cancel { viewer.remembered(path.clone(), may).await? } else { may.await? };
        anyhow::Ok(may.then(|| confirm::verb(&operation)))
    };
    match label.await.map_err(Fault::from) {
        Ok(Some(verb)) => html! { a.button href=(path) { (verb) "…" } },
        Ok(None) | Err(Fault::User(_)) => html! {},
        Err(Fault::Transient(error)) => {
            tracing::warn!("`{}` is not offered: {error:#}", kind.name());
            html! {}
        }
    }
}

/// They are offered by the run's own settings, so that its page needs no git.
pub async fn for_run(app: &App, viewer: &Viewer, run: &Run) -> Result<Markup> {
    let stack_record = app.engine.records.stack_record(&run.source.repo, &run.stack).await?;
    let mut kinds = Vec::new();
    if run.ending().is_none() {
        kinds.push(Kind::Cancel);
    }
    if run.ending().is_some() && stack_record.newest_merge.as_ref().is_some_and(|merge| merge.run == run.id) {
        kinds.push(Kind::Release);
    }
    if matches!(run.cause, Cause::Offer(_)) {
        kinds.push(Kind::Accept);
    }
    if run.op() == Op::Drift && run.ending().is_some_and(|ending| !ending.counts.is_empty()) {
        kinds.push(Kind::Repair);
    }
    let has_not_recovered = run.op() == Op::Recover && run.outcome() == Some(Outcome::Failed);
    if has_not_recovered || stack_record.troubles.as_ref().is_some_and(|troubles| troubles.rests_on(&run.id)) {
        kinds.push(Kind::Recover);
    }
    Ok(html! { @for kind in kinds {
        @let target = Target { stack_record: stack_record.clone(), run: kind.is_of_run().then(|| run.clone()), pull: None };
        (offer(app, viewer, kind, target, &run.settings).await)
    } })
}

async fn target(app: &App, viewer: &Viewer, action: &str, fields: &Fields) -> Result<(Kind, Target), Failure> {
    let unknown = || Failure::new(StatusCode::NOT_FOUND, "there is no such action", "Choose one on a stack's page.");
    let kind = Kind::ALL.into_iter().find(|kind| kind.name() == action).ok_or_else(unknown)?;
    if kind.is_of_run() {
        let run = run::visible(app, viewer, fields.text("id")).await?;
        let stack_record = app.engine.records.stack_record(&run.source.repo, &run.stack).await?;
        return Ok((kind, Target { stack_record, run: Some(run), pull: None }));
    }
    let stack_record = stack::visible(app, viewer, fields.text("id")).await?;
    Ok((kind, Target { stack_record, run: None, pull: fields.text("pull").parse().ok() }))
}

fn forbidden(stack_record: &StackRecord, why: String) -> HtmlError {
    Failure::new(StatusCode::FORBIDDEN, format!("you may not do that to `{}`", stack_record.stack.id), why).into()
}

pub async fn confirm(
    State(app): Shared,
    viewer: Viewer,
    Path(action): Path<String>,
    Query(fields): Query<Fields>,
) -> Result<Page, HtmlError> {
    let engine = &app.engine;
    let (kind, target) = target(&app, &viewer, &action, &fields).await?;
    let operation = Operation::load(engine, &app.tables, kind, target).await?;
    let stack_record = &operation.stack_record;
    if let Some(why) = operation.refusal(engine, viewer.operator(), &operation.settings(engine).await?).await? {
        return Err(forbidden(stack_record, why));
    }
    let verb = confirm::verb(&operation);
    let back = if kind.is_of_run() { format!("/runs/{}", fields.text("id")) } else { stack_path(fields.text("id")) };
    let preview = Box::pin(operation.preview(engine, named_preview(&fields).as_ref())).await?;
    let content = html! { form.stacked method="post" {
        @for name in ["id", "pull", "preview"] { input type="hidden" name=(name) value=(fields.text(name)); }
        input type="hidden" name="seen" value=(operation.fingerprint());
        (viewer.csrf_field())
        (confirm::explain(engine, &operation).await?)
        (confirm::previewed(&operation, &preview))
        p.buttons {
            @match preview {
                Preview::Needed(_) => { (once::field()) button.primary { "Preview the changes" } }
                Preview::Running(_) => {}
                Preview::NotNeeded | Preview::Ended(..) => { (once::field()) button.primary { "Yes, " (verb.to_lowercase()) } }
            }
            a.button href=(back) { "No, go back" }
        }
    } };
    let page = Page::new(
        &format!("{verb}: {}", confirm::subject(&operation)),
        html! { .card #question data-live { (content) } },
    );
    Ok(Page { refresh: matches!(preview, Preview::Running(_)).then_some(1), ..page })
}

fn named_preview(fields: &Fields) -> Option<stackturn_core::RunId> {
    fields.get("preview")?.parse().ok()
}

fn answers(app: &App, fields: &Fields) -> Answers {
    let mut decisions = Vec::new();
    while let Some(decision) = fields.get(&format!("pending-{}", decisions.len())) {
        let id = fields.text(&format!("id-{}", decisions.len()));
        decisions.push((decision != "forget").then(|| id.to_owned()));
    }
    // A browser sends each line ending as CR LF.
    let value = fields.get("value").map(|value| Secret::new(value.replace("\r\n", "\n").trim_end_matches('\n')));
    Answers {
        secret: value.map(|value| (value, Sealer::new(&app.worker_token))),
        seen: fields.text("seen").to_owned(),
        confirm: fields.get("confirm").is_some(),
        preview: named_preview(fields),
        decisions,
        reason: fields.text("reason").to_owned(),
        until: fields.get("until").map(str::to_owned),
        commit: fields.get("commit").map(str::to_owned),
    }
}

pub async fn perform(
    State(app): Shared,
    viewer: Viewer,
    Path(action): Path<String>,
    Form(fields): Form<Fields>,
) -> Result<Redirect, HtmlError> {
    viewer.check_csrf(&fields)?;
    let (kind, target) = target(&app, &viewer, &action, &fields).await?;
    let stack_record = target.stack_record.clone();
    let answers = answers(&app, &fields);
    // A browser that goes away must not leave it half done.
    let task = tokio::spawn(async move {
        let work = async {
            let result =
                crate::operations::perform(&app.engine, &app.tables, viewer.operator(), kind, target, &answers).await;
            inventory::outdate(&app.readings).await;
            match result? {
                Performed::Refused(why) => Err(forbidden(&stack_record, why)),
                Performed::Previewing(run) => Ok(with_query(
                    &format!("/actions/{action}"),
                    &[("id", fields.text("id")), ("preview", run.as_str())],
                )),
                Performed::Done(Some(run)) => Ok(format!("/runs/{run}")),
                Performed::Done(None) => Ok(stack_path(&StackRecord::id(&stack_record.repo, &stack_record.stack))),
            }
        };
        once::act(&app.engine, &fields, Box::pin(work)).await
    });
    task.await?
}
