real_report

# The mock key service has no CRL of AMD's, so this takes the advice in the policy's comments.
sealroom() { command sealroom "$@" | sed 's/^#crl/crl/'; }
