//! `stackturn resources`.

use anyhow::Result;
use reqwest::Method;
use stackturn_core::text::plural;
use stackturn_engine::db::resources::search::{Found, ResourceFilter};
use stackturn_server::resources::ResourcePage;

use crate::{
    args::Resources,
    client::Client,
    spreadsheet::print_csv,
    terminal::{note, print_json, print_table},
};

fn row(found: &Found) -> [String; 6] {
    let resource = found.resource.clone();
    let changed = resource.changed.map(|at| at.to_string()).unwrap_or_default();
    [
        found.stack.to_string(),
        resource.kind,
        resource.name,
        resource.id.unwrap_or_default(),
        changed,
        found.repo.clone(),
    ]
}

pub async fn run(arguments: Resources) -> Result<u8> {
    let client = Client::new(&arguments.server)?;
    let mut filter = ResourceFilter {
        kind: arguments.kind,
        name: arguments.name,
        id: arguments.id,
        stack: arguments.stack,
        after: None,
        limit: Some(1000),
    };
    let mut found = Vec::new();
    loop {
        let page: ResourcePage = client.send(client.request(Method::GET, "/resources").query(&filter)).await?;
        if page.unread > 0 {
            note(format_args!(
                "warning: The server is still reading {}. Ask again in a few minutes.",
                plural(page.unread, "stack")
            ));
        }
        for stack in page.unreadable {
            note(format_args!(
                "warning: The state of `{}` in {} could not be read. {}",
                stack.stack, stack.repo, stack.why
            ));
        }
        found.extend(page.resources);
        filter.after = page.next;
        if filter.after.is_none() {
            break;
        }
    }
    let rows = found.iter().map(row).collect();
    if arguments.csv {
        print_csv(["stack", "type", "name", "id", "changed", "repository"], rows)?;
    } else if arguments.server.json {
        print_json(&found)?;
    } else if found.is_empty() {
        note("No resource matches.");
    } else {
        print_table(["STACK", "TYPE", "NAME", "ID", "CHANGED", "REPOSITORY"], rows)?;
    }
    Ok(0)
}
