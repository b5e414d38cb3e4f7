//! `stackturn tokens` and `stackturn issuer`.

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::Value;
use stackturn_core::{
    Timestamp,
    tokens::{Scope, Token},
};
use stackturn_server::{
    http::credentials::Rotation,
    tokens::{IssuedToken, NewToken},
};

use crate::{
    args::{Issuer, IssuerAction, TokenAction, Tokens},
    client::Client,
    terminal::{note, print, print_json, print_table},
};

pub async fn tokens(arguments: Tokens) -> Result<u8> {
    let client = Client::new(&arguments.server)?;
    match arguments.action {
        TokenAction::Create(new) => {
            let scope = Scope { repos: new.repo, stacks: new.stack, operations: new.op };
            let new = NewToken { name: new.name, scope, lasts: new.expires.as_secs() };
            let issued: IssuedToken = client.send(client.request(Method::POST, "/tokens").json(&new)).await?;
            note(format_args!(
                "This token {} until {}. It cannot be shown again.",
                issued.token.describe(),
                issued.token.expires
            ));
            if arguments.server.json { print_json(&issued)? } else { print(issued.secret)? }
        }
        TokenAction::List => {
            let all: Vec<Token> = client.get("/tokens").await?;
            let row =
                |token: &Token| [token.id.clone(), token.name.clone(), token.expires.to_string(), token.describe()];
            if arguments.server.json {
                print_json(&all)?
            } else {
                print_table(["ID", "NAME", "EXPIRES", "RIGHTS"], all.iter().map(row).collect())?
            }
        }
        TokenAction::Revoke { id } => {
            let id: String = url::form_urlencoded::byte_serialize(id.as_bytes()).collect();
            let token: Token = client.send(client.request(Method::POST, &format!("/tokens/{id}/revoke"))).await?;
            note(format_args!("The token `{}` no longer works.", token.name));
        }
    }
    Ok(0)
}

pub async fn issuer(arguments: Issuer) -> Result<u8> {
    let client = Client::new(&arguments.server)?;
    match arguments.action {
        IssuerAction::Export { dir } => {
            let folder = dir.join(".well-known");
            for name in ["jwks.json", "openid-configuration"] {
                let document: Value = client.send(client.well_known(name)).await?;
                let write = std::fs::create_dir_all(&folder)
                    .and_then(|()| std::fs::write(folder.join(name), format!("{document:#}\n")));
                write.with_context(|| format!("cannot write into {}", folder.display()))?;
                if let Some(issuer) = document["issuer"].as_str() {
                    note(format_args!("Serve {} at {issuer}, with the content type application/json.", dir.display()));
                }
            }
        }
        IssuerAction::Rotate { after, revoke } => {
            let rotation = Rotation { after: after.as_secs().try_into().unwrap_or(u32::MAX), revoke };
            let from: Timestamp =
                client.send(client.request(Method::POST, "/issuer/rotations").json(&rotation)).await?;
            note(format_args!("The new key signs from {from} on. If you serve static files, export them again now."));
        }
    }
    Ok(0)
}
