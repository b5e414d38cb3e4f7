//! The migration from format 1, which versions 0.1.0 and 0.2.0 wrote. A record is upgraded as it is read, and so is in
//! the present format after its next change. Kinds that are not named here have not changed.

use serde_json::{Value, json};

pub(super) fn upgrade(kind: &str, data: &mut Value) {
    match kind {
        "run" => upgrade_run(data),
        "board" => upgrade_pull(data),
        "task" => upgrade_task(data),
        _ => {}
    }
}

/// A request from the dashboard had only a name for whoever made it.
fn upgrade_task(task: &mut Value) {
    if task["in_hand"].is_null() {
        task["in_hand"] = json!(0);
    }
    for message in task["inbox"].as_array_mut().into_iter().flatten() {
        if let Some(request) = message.get_mut("review") {
            let is_token = request["by"] == "the token's holder";
            request["by"] = if is_token { json!("dashboard_token") } else { json!({"dashboard_user": request["by"]}) };
        }
    }
}

/// A run had an operation, an origin and a name, and its options said the rest.
fn upgrade_run(run: &mut Value) {
    let kind = run_kind(run);
    let actor = actor(run);
    let mut cause = run["origin"].take();
    if let Some(merge) = cause.get_mut("merge") {
        merge["released_by"] = run["options"]["released_by"].clone();
    }
    run["is_repeat"] = json!(run["options"]["is_repeat"] == true);
    run["kind"] = kind;
    run["actor"] = actor;
    run["cause"] = cause;
}

fn run_kind(run: &Value) -> Value {
    let options = &run["options"];
    let confirm = options["confirm"] == true;
    let consent =
        json!({"reviewed": options["reviewed"], "confirmed": options["confirmed"], "has_confirm_flag": confirm});
    let mut review = options["review"].clone();
    if review.is_object() {
        review["is_confirmed"] = json!(confirm);
    }
    match run["op"].as_str().unwrap_or_default() {
        "preview" if options["life"] == "removed" => json!("count_resources"),
        "drift" => json!("drift_check"),
        "up" if review.is_object() => json!({"review_deploy": review}),
        "up" if options["repair"].is_object() => json!({"repair": options["repair"]}),
        // Only its reason told an undo from another merge deploy.
        "up" if run["reason"] == "a pull request left a change in it" => json!({"undo": consent}),
        "up" => json!({"deploy": consent}),
        "refresh" => json!({"refresh": consent}),
        "destroy" if review.is_object() => json!({"teardown": review}),
        "destroy" if options["removal"] == "if_empty" => json!("remove_if_empty"),
        "destroy" if options["removal"] == "after_destroy" => json!({"destroy_and_remove": consent}),
        "destroy" => json!({"destroy": consent}),
        "recover" => {
            let is_from_form = options["is_from_dashboard"] == true;
            json!({"recover": {"confirm": confirm, "adopt": options["adopt"], "is_from_form": is_from_form}})
        }
        "hook" => json!({"failure_hook": options["failure"]}),
        other => json!(other),
    }
}

fn actor(run: &Value) -> Value {
    let name = &run["actor"];
    let origin = &run["origin"];
    let options = &run["options"];
    let has_login = options["asked_by"].is_string();
    let is_command = run["op"] != "preview" && (origin["pull"].is_object() || origin["removal"].is_object());
    let is_asked_repair = options["repair"]["is_automatic"] == false;
    if options["is_from_dashboard"] == true {
        return if has_login { json!({"dashboard_user": options["asked_by"]}) } else { json!("dashboard_token") };
    }
    if origin == "laptop" {
        json!({"laptop": name})
    } else if has_login || is_command || is_asked_repair {
        json!({"commenter": name})
    } else if origin["submit"].is_object() || options["released_by"] == *name {
        json!({"api": name})
    } else {
        json!({"event": name})
    }
}

/// Why a stack has no preview was a pair, and the waits for claims were among the handled messages.
fn upgrade_pull(pull: &mut Value) {
    for entry in pull["entries"].as_array_mut().into_iter().flatten() {
        if let Some([words, holds_up_check]) = entry["idle"].as_array().map(Vec::as_slice) {
            entry["idle"] = json!({"words": words, "holds_up_check": holds_up_check});
        }
    }
    let mut handled = Vec::new();
    let mut waiting_for = Vec::new();
    for key in pull["handled"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        match key.strip_prefix("waits ") {
            Some(stack) => waiting_for.push(stack.to_owned()),
            None => handled.push(key.to_owned()),
        }
    }
    pull["handled"] = json!(handled);
    pull["waiting_for"] = json!(waiting_for);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Actor, Cause, Consent, RecoveryPlan, ReviewRun, RunKind};

    #[test]
    fn a_run_keeps_what_it_does_and_who_has_asked_for_it() {
        let merge = json!({"merge": {"branch": "main", "sequence": 1}});
        let pull = json!({"pull": {"number": 1}});
        let name = || "writer".to_owned();
        let cases = [
            (json!({"op": "up", "origin": pull}), RunKind::Deploy(Consent::default()), Actor::Commenter(name())),
            (
                json!({"op": "up", "origin": merge, "reason": "a pull request left a change in it"}),
                RunKind::Undo(Consent::default()),
                Actor::Event(name()),
            ),
            (
                json!({"op": "up", "origin": merge, "options": {"released_by": "writer"}}),
                RunKind::Deploy(Consent::default()),
                Actor::Api(name()),
            ),
            (
                json!({"op": "destroy", "origin": {"review": {"number": 1}}, "options": {"review": {}, "confirm": true}}),
                RunKind::Teardown(ReviewRun { is_confirmed: true, ..ReviewRun::default() }),
                Actor::Event(name()),
            ),
            (
                json!({"op": "destroy", "origin": {"removal": {"number": 1, "branch": "main"}}, "options": {"removal": "if_empty"}}),
                RunKind::RemoveIfEmpty,
                Actor::Commenter(name()),
            ),
            (
                json!({"op": "recover", "origin": {"submit": {"reference": "main"}}, "options": {"adopt": [], "is_from_dashboard": true}}),
                RunKind::Recover(RecoveryPlan { is_from_form: true, ..RecoveryPlan::default() }),
                Actor::DashboardToken,
            ),
            (
                json!({"op": "preview", "origin": pull, "options": {"life": "removed"}}),
                RunKind::CountResources,
                Actor::Event(name()),
            ),
        ];
        for (mut run, kind, actor) in cases {
            run["actor"] = json!("writer");
            let was_released = run["options"]["released_by"].is_string();
            upgrade("run", &mut run);
            let cause: Cause = serde_json::from_value(run["cause"].take()).unwrap();
            assert_eq!(cause.released_by().is_some(), was_released);
            assert_eq!(serde_json::from_value::<RunKind>(run["kind"].take()).unwrap(), kind);
            assert_eq!(serde_json::from_value::<Actor>(run["actor"].take()).unwrap(), actor);
        }
    }
}
