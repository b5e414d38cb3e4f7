//! The page on which a person makes a token that acts as them, and on which tokens are revoked.

use std::time::Duration;

use axum::{
    Form,
    extract::State,
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use stackturn_core::{Problem, tokens::Rights};

use super::{
    Fields,
    frame::{HtmlError, Page},
    parts::{date, empty, section, sentence, table},
    viewer::Viewer,
};
use crate::{http::Shared, tokens};

fn new_token(viewer: &Viewer) -> Markup {
    if viewer.has_token() {
        return html! { p { (sentence("Run `stackturn tokens create` for a token that is limited to some stacks and operations.")) } };
    }
    html! { form.stacked method="post" {
        (viewer.csrf_field())
        p { "It lets the command line act as you, with the rights that you have on GitHub at each use." }
        label { "Name" input name="name" required placeholder="laptop"; }
        label { "It lasts" select name="days" { @for days in [1, 7, 30, 90] { option value=(days) selected[days == 30] { (days) @if days == 1 { " day" } @else { " days" } } } } }
        p { button.primary { "Make a token" } }
    } }
}

pub async fn show(State(app): Shared, viewer: Viewer) -> Result<Page, HtmlError> {
    let all = tokens::list(&app.engine, viewer.operator().login()).await?;
    let rows = html! { @for token in &all { tr {
        td { strong { (token.name) } small { (token.id) } }
        td.wide { "It " (token.describe()) "." }
        td { (date(token.expires)) }
        td { form method="post" { (viewer.csrf_field()) button name="revoke" value=(token.id) aria-label={ "Revoke " (token.name) } { "Revoke" } } }
    } } };
    let content = html! {
        section.card { @if all.is_empty() { (empty("There is no token yet.")) } @else { (table(&["Token", "Rights", "Expires", "Action"], rows)) } }
        (section("A new token", new_token(&viewer)))
    };
    Ok(Page::new("Tokens", content))
}

pub async fn change(State(app): Shared, viewer: Viewer, Form(fields): Form<Fields>) -> Result<Response, HtmlError> {
    viewer.check_csrf(&fields)?;
    let engine = &app.engine;
    let operator = viewer.operator();
    if let Some(id) = fields.get("revoke") {
        tokens::revoke(engine, id, operator.login(), &operator.actor()).await?;
        return Ok(Redirect::to("/tokens").into_response());
    }
    let login = operator
        .login()
        .ok_or_else(|| Problem::usage("only a person can have such a token", "Sign in with GitHub."))?;
    // Anyone with a GitHub account may be able to sign in.
    if !viewer.sight(&app, &*app.inventory().await?).await?.has_scope(None) {
        return Err(Problem::new("you can read none of this server's repositories", "Ask for access on GitHub.").into());
    }
    let life = Duration::from_secs(fields.text("days").parse::<u16>().map_or(0, u64::from) * 24 * 3600);
    let issued =
        tokens::create(engine, fields.text("name"), Rights::Person(login.to_owned()), life, &operator.actor()).await?;
    let url = engine.settings.url.as_deref().unwrap_or_default();
    let content = html! { section.card {
        p { "Copy these lines into your terminal now. Stackturn keeps only a digest of the token, and cannot show it again." }
        pre.wrapped { "export STACKTURN_URL=" (url) "\nexport STACKTURN_TOKEN=" (issued.secret) }
        p.more { a href="/tokens" { "Back to your tokens" } }
    } };
    Ok(Page::new("Your new token", content).into_response())
}
