//! Detects rules that look right but can never match. New rules are refused for this, but stored
//! rules still load.

use crate::{CALLS, CommandRule, Error, Protocol, Rules, WEBSOCKET, commands, require};

/// IANA's registry less CONNECT, which the proxy answers itself, and what caches commonly take.
const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY ACL BAN BASELINE-CONTROL BIND \
    CHECKIN CHECKOUT COPY LABEL LINK LIST LOCK MERGE MKACTIVITY MKCALENDAR MKCOL MKREDIRECTREF MKWORKSPACE MOVE \
    ORDERPATCH PROPFIND PROPPATCH PURGE REBIND REPORT SEARCH UNBIND UNCHECKOUT UNLINK UNLOCK UPDATE \
    UPDATEREDIRECTREF VERSION-CONTROL";

impl Rules {
    /// Fails if a rule could not match what its writer must have meant.
    pub fn require_matchable(self) -> Result<Self, Error> {
        for rule in self.egress.rules() {
            rule.methods.iter().try_for_each(|method| check_method(method))?;
            rule.paths.iter().try_for_each(|path| check_path(&path.to_string()))?;
        }
        self.commands.rule.iter().try_for_each(check_command)?;
        for mirror in &self.mirrors {
            require(
                self.egress.protocol(&mirror.destination) == Some(mirror.protocol),
                format_args!("no egress rule allows the mirror {mirror}"),
            )?;
        }
        // The site that was meant would hand its cookies to the workload.
        for site in &self.cookies.sites {
            require(
                self.egress.protocol(site) == Some(Protocol::Https),
                format_args!(
                    "no egress rule allows {site}, whose cookies are brokered; allow it, or take it off that list, as `--clear cookies` does"
                ),
            )?;
        }
        require(!self.peer_ports.contains(&0), "a peer's port is from 1 to 65535").map(|()| self)
    }
}

fn check_method(written: &str) -> Result<(), Error> {
    let method = written.to_ascii_uppercase();
    let nearest = (METHODS.split(' ').chain([WEBSOCKET]))
        .min_by_key(|known| strsim::damerau_levenshtein(known, &method))
        .unwrap_or_default();
    require(
        nearest == method,
        format_args!("HTTP has no method {written:?}; did you mean {nearest:?}?"),
    )
}

fn check_path(path: &str) -> Result<(), Error> {
    let is_placeholder = |segment: &str| {
        let is_word = |name: &str| {
            name.len() > 1 && name.bytes().all(|it| it.is_ascii_alphabetic() || it == b'_')
        };
        segment.contains(['{', '<']) || segment.strip_prefix(':').is_some_and(is_word)
    };
    let segments = path.split('/').map(|it| if is_placeholder(it) { "*" } else { it });
    let meant = Vec::from_iter(segments).join("/");
    require(
        meant == path,
        format_args!(
            "the path {path:?} would match only itself; write {meant:?}, where * is one segment, or at the end all below"
        ),
    )
}

fn check_command(rule: &CommandRule) -> Result<(), Error> {
    let starts_with = &rule.starts_with;
    let program = starts_with.first().map_or("", String::as_str);
    let words = Vec::from_iter(starts_with.iter().flat_map(|it| it.split_whitespace()));
    require(
        !program.contains(char::is_whitespace) && !program.is_empty(),
        format_args!("starts_with = {starts_with:?} names no program; write {words:?}"),
    )?;
    // After an option, such as `-c`, a value may well hold blanks.
    let is_joined = |pair: &[String]| !pair[0].starts_with('-') && pair[1].contains(" -");
    require(
        !(rule.is_restricting() && starts_with.windows(2).any(is_joined)),
        format_args!("starts_with = {starts_with:?} joins several arguments; write {words:?}"),
    )?;
    require(
        !program.contains(['*', '?']) && !starts_with.iter().any(|it| it == "*"),
        format_args!(
            "starts_with = {starts_with:?} has no wildcards; it matches whatever follows its last word"
        ),
    )?;
    require(
        program != CALLS
            || starts_with.get(1).is_none_or(|verb| commands::VERBS.contains(&&**verb)),
        format_args!("after {CALLS:?}, starts_with has one of {:?}", commands::VERBS),
    )?;
    let names_path = program == CALLS && starts_with.len() > 2 && starts_with[1] != "forward";
    require(
        !(names_path && rule.is_restricting()),
        format_args!(
            "starts_with = {starts_with:?} would miss that file under a link, a move or its folder; write {:?}",
            starts_with.get(..2).unwrap_or_default()
        ),
    )
}
