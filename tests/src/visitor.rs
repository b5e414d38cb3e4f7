//! Someone in the dashboard, with a cookie and no script.

use crate::{
    RUNTIME, eventually,
    github::client,
    scene::{Scene, TOKEN},
};

#[derive(Clone)]
pub struct Visitor {
    pub url: String,
    pub cookie: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub location: String,
    pub set_cookie: String,
    pub policy: String,
    pub html: String,
}

impl Reply {
    /// Without its tags.
    pub fn text(&self) -> String {
        self.html.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text)).collect()
    }

    fn hidden_fields(&self) -> Vec<(String, String)> {
        let field = |rest: &str| {
            let (name, rest) = rest.split_once("\" value=\"")?;
            Some((name.to_owned(), rest.split_once('"')?.0.to_owned()))
        };
        self.html.split("<input type=\"hidden\" name=\"").skip(1).filter_map(field).collect()
    }
}

/// `id` is a lane's or a run's.
pub fn path(start: &str, id: &str) -> String {
    format!("{start}?id={}", id.replace(' ', "+"))
}

impl Visitor {
    pub fn stranger(scene: &Scene) -> Self {
        Self { url: scene.url.clone(), cookie: String::new() }
    }

    pub fn with_token(scene: &Scene) -> Self {
        let stranger = Self::stranger(scene);
        Self { cookie: stranger.post("/signin", &[("token", TOKEN)]).set_cookie, ..stranger }
    }

    pub fn with_github(scene: &Scene, login: &str) -> Self {
        let stranger = Self::stranger(scene);
        let begun = stranger.get("/signin/github?next=//elsewhere");
        let back = stranger.get(&format!("{}&login={login}", begun.location)).location;
        assert_eq!(stranger.get(&back).status, 401, "the state must be this browser's own");
        let signed_in = Self { cookie: begun.set_cookie, ..stranger.clone() }.get(&back);
        crate::has!(signed_in.set_cookie, "HttpOnly", "SameSite=Lax");
        assert_eq!(signed_in.location, "/");
        Self { cookie: signed_in.set_cookie, ..stranger }
    }

    fn send(&self, request: reqwest::RequestBuilder) -> Reply {
        RUNTIME.block_on(async {
            let reply = request.header("cookie", self.cookie.split(';').next().unwrap()).send().await.unwrap();
            let header = |name: &str| reply.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
            Reply {
                status: reply.status().as_u16(),
                location: header("location"),
                set_cookie: header("set-cookie"),
                policy: header("content-security-policy"),
                html: reply.text().await.unwrap(),
            }
        })
    }

    /// A path of the dashboard, or a whole address.
    pub fn get(&self, path: &str) -> Reply {
        self.send(client().get(if path.starts_with('/') { format!("{}{path}", self.url) } else { path.to_owned() }))
    }

    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        self.send(client().post(format!("{}{path}", self.url)).form(fields))
    }

    /// Sends the form that `page` had, with `more` filled in.
    pub fn send_form(&self, path: &str, page: &Reply, more: &[(&str, &str)]) -> Reply {
        let hidden = page.hidden_fields();
        let mut fields: Vec<_> = hidden.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        fields.extend(more);
        self.post(path, &fields)
    }

    /// Opens an action's page and says yes. Returns where that leads.
    #[track_caller]
    pub fn act(&self, action: &str, id: &str, more: &[(&str, &str)]) -> String {
        let path = path(&format!("/actions/{action}"), id);
        let page = self.get(&path);
        assert_eq!(page.status, 200, "{}", page.text());
        let reply = self.send_form(&path, &page, more);
        assert_eq!(reply.status, 303, "{}", reply.text());
        reply.location
    }

    /// Waits until the page holds `text`, and returns all its text.
    #[track_caller]
    pub fn sees(&self, path: &str, text: &str) -> String {
        eventually(&format!("{text:?} on {path}"), || {
            let shown = self.get(path).text();
            if shown.contains(text) { Ok(shown) } else { Err(shown) }
        })
    }
}
