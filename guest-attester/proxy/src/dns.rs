//! The guest's name server. It forwards no query, so a name cannot leak data.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, RCODE, ResourceRecord, TYPE};

const ONE_QUESTION: [u8; 6] = [0, 1, 0, 0, 0, 0];
const TIME_TO_LIVE_SECONDS: u32 = 60;

pub(super) fn answer(query: &[u8], resolve: impl Fn(&str) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    // A panic would cut every connection, so the parser sees a header and one question, and no records.
    let mut query = query.to_vec();
    query.get_mut(4..12).filter(|counts| counts.starts_with(&ONE_QUESTION))?[6..].fill(0);
    let query =
        Packet::parse(&query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?;

    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(
        PacketFlag::AUTHORITATIVE_ANSWER
            | PacketFlag::RECURSION_DESIRED
            | PacketFlag::RECURSION_AVAILABLE,
    );
    reply.questions.push(question.clone());
    let address = resolve(&question.qname.to_string());
    if address.is_none() {
        *reply.rcode_mut() = RCODE::NameError;
    }
    if let Some(address) = address.filter(|_| question.qtype == TYPE::A.into()) {
        let address = RData::A(address.into());
        reply.answers.push(ResourceRecord::new(
            question.qname.clone(),
            CLASS::IN,
            TIME_TO_LIVE_SECONDS,
            address,
        ));
    }
    reply.build_bytes_vec().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use simple_dns::{Name, Question};

    use super::*;

    fn answer(query: &[u8]) -> Option<Vec<u8>> {
        super::answer(query, |name| {
            sealroom_peer::SandboxId::of_host_name(name).map(|_| Ipv4Addr::LOCALHOST)
        })
    }

    fn query(name: &str, kind: TYPE) -> Vec<u8> {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(
            Name::new(name).unwrap(),
            kind.into(),
            CLASS::IN.into(),
            false,
        ));
        query.build_bytes_vec().unwrap()
    }

    #[test]
    fn only_a_known_name_has_an_address() {
        let sandbox = format!("{}.Sandbox.internal", "aB".repeat(16));
        for (name, kind, expected) in [
            (&*sandbox, TYPE::A, (RCODE::NoError, 1)),
            (&sandbox, TYPE::AAAA, (RCODE::NoError, 0)),
            ("other.sandbox.internal", TYPE::A, (RCODE::NameError, 0)),
            ("example.org", TYPE::A, (RCODE::NameError, 0)),
        ] {
            let bytes = answer(&query(name, kind)).unwrap();
            let reply = Packet::parse(&bytes).unwrap();
            assert_eq!((reply.rcode(), reply.answers.len()), expected, "{name}");
            assert_eq!(answer(&bytes), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4096))]
        #[test]
        fn any_question_gets_no_address(flags: [u8; 2], rest in prop::collection::vec(prop_oneof![0..14_u8, Just(0xc0), any::<u8>()], 0..40)) {
            let query = [&[0, 7][..], &flags, &ONE_QUESTION, &[0, 1], &rest].concat();
            prop_assert!(answer(&query).is_none_or(|reply| reply[6..8] == [0, 0]));
        }
    }
}
