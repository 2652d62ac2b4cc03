//! `sealroom certs`: fills the cache of AMD's certificates and CRLs, and moves it to a machine
//! without a network.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use sealroom_appraisal::{
    Appraiser, Endorsements, Product, Report, Roots, Signer, Subject, VerifiedEndorsement,
};
use sealroom_kds::{Address, FetchPolicy, KeyService, MAX_BUNDLE_BYTES, Source, Stored};
use sealroom_util::{EvidenceKind, Timestamp, file};
use serde_json::{Value, json};

use crate::input;
use crate::output::{self, Output};
use sealroom_offline::key_service;

#[derive(Debug, clap::Args)]
pub(crate) struct CertsArgs {
    /// A trust domain's trust.pem; a simulated root in it takes the place of AMD's roots
    #[arg(long, global = true, value_name = "FILE")]
    trust: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Cache the certificates that these reports need; with no report, every intermediate and CRL
    Fetch {
        /// Reports, in any form that `verify` reads
        #[arg(value_name = "REPORT")]
        reports: Vec<PathBuf>,
        /// Ask this mirror in place of AMD's key service
        #[arg(long, env = "SEALROOM_KDS_URL", value_name = "URL")]
        kds_url: Option<Address>,
    },
    /// Verify certificates and CRLs, and cache them
    Import {
        /// An export, or any VCEKs, intermediates and CRLs as DER or PEM
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Write the whole cache as one PEM file
    Export {
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
}

/// An item, and what became of it.
type Row = (VerifiedEndorsement, &'static str);

pub(crate) fn run(args: CertsArgs, output: Output) -> anyhow::Result<()> {
    let roots = args.trust.as_deref().map_or_else(|| Ok(Roots::amd()), input::roots)?;
    let appraiser = &Appraiser::new(roots);
    let mut problems = BTreeSet::new();
    let rows = match args.command {
        Command::Fetch { reports, kds_url } => {
            let service = key_service(Source::chosen(false, kds_url));
            ensure!(service.is_online(appraiser), "a simulated root needs --kds-url");
            fetch(&service, appraiser, &reports, &mut problems)?
        }
        Command::Import { files } => import(appraiser, &files)?,
        Command::Export { out } => export(appraiser, &out)?,
    };
    report(output, appraiser.roots().evidence_kind() == EvidenceKind::Simulated, &rows, &problems)?;
    if !problems.is_empty() {
        bail!("the cache is incomplete:\n  {}", Vec::from_iter(problems).join("\n  "));
    }
    Ok(())
}

/// Continues after a failure, so that one run fetches all that is available.
fn fetch(
    service: &KeyService,
    appraiser: &Appraiser,
    paths: &[PathBuf],
    problems: &mut BTreeSet<String>,
) -> anyhow::Result<Vec<Row>> {
    let reports = paths.iter().map(|path| Ok((input::name(path), input::report(path)?.report)));
    let reports: Vec<_> = reports.collect::<anyhow::Result<_>>()?;
    let products = || appraiser.products().map(|(product, _)| product);
    let for_vleks = |product| [Subject::Intermediate(product, Signer::Vlek), Subject::Crl(product)];
    let mut wanted = Vec::new();
    let mut items = Vec::new();
    if reports.is_empty() {
        wanted.extend(products().map(|product| Subject::Intermediate(product, Signer::Vcek)));
        wanted.extend(products().flat_map(for_vleks));
    }
    for (name, report) in &reports {
        if report.signer() == Some(Signer::Vlek) {
            let is_possible = |each: &Product| report.product().is_none_or(|named| named == *each);
            wanted.extend(products().filter(is_possible).flat_map(for_vleks));
            continue;
        }
        match vcek_of(service, appraiser, report) {
            Ok(vcek) => {
                wanted.push(Subject::Crl(vcek.subject().product()));
                items.push(vcek);
            }
            Err(cause) => _ = problems.insert(format!("{name}: {cause}")),
        }
    }
    for subject in distinct(wanted, |subject| *subject) {
        match service.refresh(appraiser, subject) {
            Ok(item) => items.push(item),
            Err(error) => _ = problems.insert(error.to_string()),
        }
    }
    Ok(distinct(items, VerifiedEndorsement::subject).map(|item| (item, "cached")).collect())
}

fn vcek_of(
    service: &KeyService,
    appraiser: &Appraiser,
    report: &Report,
) -> Result<VerifiedEndorsement, String> {
    let mut set = Endorsements::default();
    let now = Timestamp::now();
    let problems = service.complete(report, appraiser, &mut set, now, FetchPolicy::Certificates);
    let vcek = (set.to_der().iter())
        .filter_map(|der| appraiser.verify_endorsement(der, &set).ok())
        .find(|item| matches!(item.subject(), Subject::Vcek(..)));
    let unkept = problems.iter().find(|each| matches!(each, sealroom_kds::Error::CacheWrite(_)));
    match (vcek, unkept.or(problems.first())) {
        (Some(vcek), _) if !vcek.is_signer_of(report) => {
            Err(format!("the {} did not sign it", vcek.subject()))
        }
        (Some(vcek), _) if unkept.is_none() => Ok(vcek),
        (_, Some(problem)) => Err(problem.to_string()),
        (_, None) => Err("it is unsigned, hides its chip, or is under no trusted root".to_owned()),
    }
}

fn distinct<T>(items: Vec<T>, subject: fn(&T) -> Subject) -> impl Iterator<Item = T> {
    let mut seen = Vec::new();
    items.into_iter().filter(move |item| {
        let is_new = !seen.contains(&subject(item));
        seen.extend(is_new.then(|| subject(item)));
        is_new
    })
}

fn import(appraiser: &Appraiser, paths: &[PathBuf]) -> anyhow::Result<Vec<Row>> {
    let files =
        paths.iter().map(|path| Ok((input::name(path), file::read(path, MAX_BUNDLE_BYTES)?)));
    let files: Vec<_> = files.collect::<anyhow::Result<_>>()?;
    let imported = key_service(Source::Offline).import(appraiser, &files)?;
    ensure!(!imported.is_empty(), "found only roots and VLEKs, which are never cached");
    let word = |stored| match stored {
        Stored::New => "imported",
        Stored::Unchanged => "unchanged",
        Stored::Superseded => "superseded",
    };
    Ok(imported.into_iter().map(|(item, stored)| (item, word(stored))).collect())
}

fn export(appraiser: &Appraiser, out: &Path) -> anyhow::Result<Vec<Row>> {
    let items = key_service(Source::Offline).export(appraiser)?;
    ensure!(!items.is_empty(), "the cache is empty; fill it with `sealroom certs fetch`");
    let label = if appraiser.roots().evidence_kind() == EvidenceKind::Simulated {
        "Under a simulated root.\n"
    } else {
        ""
    };
    file::write_private(out, format!("{label}{}", sealroom_kds::to_pem(&items)).as_bytes())?;
    Ok(items.into_iter().map(|item| (item, "exported")).collect())
}

fn report(
    output: Output,
    simulated: bool,
    rows: &[Row],
    problems: &BTreeSet<String>,
) -> anyhow::Result<()> {
    let label = if simulated { "simulated " } else { "" };
    let mut text = String::new();
    for (item, outcome) in rows {
        let subject = item.subject();
        let until = item.valid_until();
        text += &format!("{outcome:<10}  {label}{subject}, valid until {until}\n");
        if until < Timestamp::now() && *outcome != "superseded" {
            output::warn(format_args!("the {subject} has expired"));
        }
    }
    if rows.is_empty() && !output.json {
        return Ok(());
    }
    let items: Vec<_> = rows.iter().map(describe).collect();
    output.report(&json!({ "simulated": simulated, "items": items, "problems": problems }), text)
}

fn describe((item, outcome): &Row) -> Value {
    let mut value = match item.subject() {
        Subject::Vcek(_, chip, tcb) => json!({ "kind": "vcek", "chip_id": chip, "tcb": tcb }),
        Subject::Intermediate(_, Signer::Vlek) => json!({ "kind": "asvk" }),
        Subject::Intermediate(..) => json!({ "kind": "ask" }),
        Subject::Crl(_) => {
            json!({ "kind": "crl", "number": item.crl_number().and_then(|n| u64::try_from(n).ok()) })
        }
    };
    value["product"] = json!(item.subject().product());
    value["valid_from"] = json!(item.valid_from());
    value["valid_until"] = json!(item.valid_until());
    value["outcome"] = json!(outcome);
    value
}
