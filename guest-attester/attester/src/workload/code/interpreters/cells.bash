# Runs cells of bash in one shell. Standard input is the socket that `frames.rs` describes.
#
# A cell is sourced at the top level, so that `declare` makes global variables. An interrupt, `exit`
# and a failure under `set -e` end the cell and keep the shell.

declare -A _sealroom_before=()
_sealroom_code='' _sealroom_status='' _sealroom_stopped='' _sealroom_depth=${#BASH_SOURCE[@]}

# Under extdebug, a DEBUG trap that gives 2 returns from the current function or sourced file.
_sealroom_unwind() {
    [[ ${#BASH_SOURCE[@]} -le $((_sealroom_depth + 1)) || ${FUNCNAME[1]} == _sealroom_* ]] || return 2
}

_sealroom_stop() {
    [[ $_sealroom_status == running ]] || return 0
    _sealroom_stopped=${_sealroom_stopped:-$1}
    set +e
    shopt -s extdebug
    trap '{ _sealroom_unwind; } 2>/dev/null' DEBUG
}

exit() {
    local code=${1:-$?}
    [[ $BASHPID == "$$" && $code =~ ^[0-9]+$ ]] || builtin exit "$code"
    _sealroom_stop "$((10#$code % 256))"
}

_sealroom_finish() {
    local status=${_sealroom_stopped:-$1} name error=null length
    [[ $_sealroom_status == running ]] || return 0
    _sealroom_status=''
    if [[ $_sealroom_stopped ]]; then
        trap - DEBUG
        shopt -u extdebug
    fi
    _sealroom_stopped=''
    for name in "${!_sealroom_before[@]}"; do
        unset "$name"
        [[ ${_sealroom_before[$name]} != =* ]] || export "$name${_sealroom_before[$name]}"
    done
    _sealroom_before=()
    ((status == 0)) || error="[\"ExitCode\",\"$status\",\"exit code $status\"]"
    builtin printf -v length '\\x%02x' "${#error}"
    builtin printf ".\\0\\0\\0$length%s" "$error" >&0
}

_sealroom_read() {
    local LC_ALL=C TMOUT=0 length
    IFS=' ' builtin read -r _sealroom_kind length || return
    _sealroom_code=''
    ((length == 0)) || builtin read -r -N "$length" _sealroom_code
}

_sealroom_next() {
    while _sealroom_read; do
        if [[ $_sealroom_kind == code ]]; then
            set -E
            trap '{ _sealroom_stop 130; } 2>/dev/null' INT
            trap '{ _sealroom_failed "$?"; } 2>/dev/null' ERR
            _sealroom_status=running
            builtin printf 'b\0\0\0\0' >&0
            return 0
        fi
        _sealroom_name=${_sealroom_code%%=*}
        [[ $_sealroom_name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || continue
        if [[ $_sealroom_kind == once ]]; then
            _sealroom_before[$_sealroom_name]=${!_sealroom_name+=}${!_sealroom_name-}
        fi
        export "${_sealroom_code?}"
    done
    return 1
}

_sealroom_failed() {
    [[ $- != *e* || $BASHPID != "$$" ]] || _sealroom_stop "$1"
}

shopt -s expand_aliases
# `set -e`, `-u` and `-o pipefail` last for one cell.
while { _sealroom_finish "$?"; set +euo pipefail; _sealroom_next; } 2>/dev/null; do
    # shellcheck disable=SC1091
    builtin source /dev/fd/63 63<<<"$_sealroom_code" </dev/null
done
