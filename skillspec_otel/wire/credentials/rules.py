"""The rules: each is a place where a credential may stand, and a test of the value that stands there.

docs/masking.md lists them, each with an example that the tests run. Patterns are RE2's, so none can take more than
linear time. Raise VERSION whenever the same text can come out masked otherwise.
"""

from collections.abc import Callable, Iterator

from msgspec import Struct

from skillspec_otel.wire.credentials import extents, names, values
from skillspec_otel.wire.credentials.extents import Stretch
from skillspec_otel.wire.credentials.values import Value

VERSION = 2


class Rule(Struct, frozen=True):
    name: str
    hint: str
    """A short pattern that all text with this place matches. One search for all the hints passes over most text."""
    place: str
    """It matches up to where the value starts, or else has the value as its group `value`."""
    test: Callable[[Value], bool]
    extent: Callable[[bytes, int, int], Iterator[Stretch]] = extents.word


_START = r"(?:^|[^A-Za-z0-9])"
_QUOTE = r"""["']?"""
_IS = rf"{_QUOTE}[ \t]*[:=][ \t]*"

# Shapes that need no name beside them.

_VENDOR_PREFIXES = (
    # Models and their tools
    r"sk-|gsk_|hf_|r8_|xai-|pplx-|tvly-|nvapi-|csk-|fw_|pcsk_|lsv2_|ls__|pylf_v\d_|dapi"
    # Code and work
    r"|gh[pousr]_|github_pat_|gl(?:pat|rt|dt|ptt|cbt|oas)-|ATATT|ATBB|lin_api_|ntn_|figd_|PMAK-|bkua_|sq[apu]_"
    # Packages
    r"|npm_|pypi-Ag|rubygems_|dckr_pat_|AKCp|cmVmdGtu"
    # Clouds
    r"|AIza|ya29\.|GOCSPX-|do[opr]_v1_|hv[sbr]\.|dp\.(?:pt|st|sa)\.|tskey-|sbp_|nfp_|fo1_|pul-|pscale_\w+_|ops_eyJ"
    # Messages, shops and payments
    r"|xox[abeprs]-|xapp-\d-|SG\.|xkeysib-|shp(?:at|ss|ca|pa)_|sq0(?:atp|csp)-|EAAA|pat-(?:na|eu)\d-|[sr]k_|whsec_"
    # Monitoring and encryption
    r"|gl(?:c|sa)_|sntry[su]_|NRAK-|dt0c01\.|phx_|AGE-SECRET-KEY-1"
)
_KIND_IN_PREFIX = r"(?:[a-z0-9]{2,12}_(?:pat|sk|api|key|secret|token|live)|secret|key)[_-]"
_KEY_HEADING = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----"
_WEBHOOKS = (
    r"hooks\.slack\.com/(?:services|workflows|triggers)/|discord(?:app)?\.com/api/webhooks/\d+/"
    r"|webhook\.office\.com/webhookb2/|hooks\.zapier\.com/hooks/catch/"
)


def _always(value: Value) -> bool:
    return True


_SHAPES = (
    Rule(
        "vendor-key",
        rf"{_START}(?:{_VENDOR_PREFIXES})[\w-]{{3}}",
        rf"{_START}(?P<value>(?:{_VENDOR_PREFIXES})[\w+/=.-]{{11,}}[\w=-])",
        values.is_key_after_prefix,
    ),
    Rule(
        "vendor-key",
        rf"{_KIND_IN_PREFIX}[A-Za-z0-9]{{12}}",
        rf"{_START}(?P<value>{_KIND_IN_PREFIX}[A-Za-z0-9]{{24,}})",
        values.is_random,
    ),
    Rule("aws-key", "A[KS]IA[A-Z0-9]", r"(?P<value>A[KS]IA[A-Z0-9]{16})", _always),
    Rule("jwt", "eyJ", r"(?P<value>eyJ[\w-]{6,}\.[\w-]*(?:\.[\w-]+)+|eyJ[\w-]{6,}\.eyJ[\w-]+)", _always),
    Rule("private-key", "PRIVATE KEY", rf"(?P<value>{_KEY_HEADING}(?s:.*?)-----END [A-Z0-9 ]*-----)", _always),
    Rule(  # one that is cut short
        "private-key",
        "PRIVATE KEY",
        rf"(?P<value>{_KEY_HEADING}(?:\s+[\w-]+: .*)*(?:\s+[A-Za-z0-9+/=]{{12,}})+(?:\n[A-Za-z0-9+/=]+)?)",
        _always,
    ),
    Rule("webhook", _WEBHOOKS, rf"(?:{_WEBHOOKS})(?P<value>[\w/@-]{{8,}})", values.is_unusual),
    Rule("webhook", r"://hooks\.", r"://hooks\.[\w.-]+/services/(?P<value>[\w/@-]{8,})", values.is_random),
    Rule("telegram-token", r"\d:AA", r"(?P<value>\d{6,12}:AA[\w-]{12,})", _always),
)

# URLs and connection strings.

_SIGNATURE = r"[?&](?i:[\w-]*signature|sig|hmac)="
_PARAMETER = r"[?&](?i:key|appid|code|jwt|ticket|session(?:_?id)?|sid)="
_ORACLE = r"\b(?:sqlplus|sqlldr|expdp|impdp|rman)\b|jdbc:oracle:\w+:"
_PGPASS = r":(?:\d{4,5}|\*):[A-Za-z_*][\w-]*:[A-Za-z_*][\w.-]*:"
_ADDRESSES = (
    # A password may hold a slash, but `host:8080/@name` holds none.
    Rule(
        "url-password",
        r"://[^\s/]*:[^\s]*@",
        r"""://[^\s/:"\[]*:(?P<value>[^\s/"]+|(?:\d*[^\s"@/\d]|/)[^\s"@]*)@""",
        values.is_literal,
    ),
    Rule("url-token", r"://[^\s/]*@", r"://(?P<value>[\w.~%-]+)(?::(?:x-oauth-basic)?)?@", values.is_random),
    Rule("url-parameter", _SIGNATURE, _SIGNATURE, values.could_be_chosen),
    Rule("url-parameter", _PARAMETER, rf"{_PARAMETER}(?P<value>[\w%+/=.~-]{{8,}})", values.is_unusual),
    Rule(
        "connection-string",
        names.HINT,
        r"""; *(?i:password|pwd) *= *(?P<value>[^;\n"'{]+|\{[^}\n]*\});""",
        values.is_literal,
    ),
    Rule("connection-string", r"@(?:tcp|unix)\(", r"\w:(?P<value>\S+)@(?:tcp|unix)\(", values.is_literal),
    Rule(
        "connection-string",
        r"""\w:[^\s"]+@\w""",
        r"""(?:^|[\s"'=])[\w.-]+:(?P<value>[^\s"'/:@]+)@(?:localhost|[\w-]+(?:\.[\w-]+)+|[a-z-]+:\d)""",
        values.is_random,
    ),
    Rule(
        "connection-string",
        _ORACLE,
        rf"""(?:{_ORACLE})(?: +-\w+)* *{_QUOTE}\w+/(?P<value>[^\s@"']+)""",
        values.could_be_chosen,
    ),
    Rule("pgpass", _PGPASS, rf"""[a-z*.][\w-]*{_PGPASS}(?P<value>[^\s"':]+)(?:[\s"']|$)""", values.is_literal),
)

# Headers.

_AUTHORIZATION = rf"""(?i:authorization){_QUOTE}\]?[ \t]*(?:=>|[:=,])[ \t]*f?["'`]?"""
_HEADERS = (
    Rule(
        "authorization",
        "(?i:authorization)",
        rf"{_AUTHORIZATION}(?i:basic|bearer|token|negotiate|ntlm|api-?key|key|bot|ssws|splunk) +",
        values.is_after_scheme,
    ),
    Rule(
        "authorization",
        "(?i:authorization)",
        rf"""{_AUTHORIZATION}(?:[\w-]+ +)?(?P<value>[\w.~+/=:-]{{8,}})""",
        values.is_random,
    ),
    Rule(
        "authorization",
        "(?i:authorization)",
        rf"""{_AUTHORIZATION}(?i:digest|oauth|aws4-hmac-sha256) +(?P<value>\w+=[^\n']+)""",
        values.is_literal,
    ),
    Rule("bearer", "(?i:bearer)", r"\b(?i:bearer) +", values.is_unusual),
    Rule(
        "cookie",
        "(?i:cookie)",
        rf"""(?i:cookies?){_QUOTE}[ \t]*[:=, ][ \t]*{_QUOTE}""",
        values.is_secret_cookie,
        extents.pairs,
    ),
    Rule("otlp-headers", "OTEL_", rf"OTEL_\w*HEADERS{_IS}{_QUOTE}", values.is_unusual, extents.pairs),
)

# Commands. Their words may also be the items of a list in code.

_GAP = r"""(?:["']?,[ \t]*["']|(?:[ \t]|\\\r?\n)+)"""
_SAME_COMMAND = r"""(?:"[^"\n]*"|'[^'\n]*'|\\\r?\n|[^\n|;&])*?"""
_READS_STDIN = r"--pass\w*-(?:stdin|fd)|--with-token|sudo +-\w*S|chpasswd|passwd +--stdin|secrets? +(?:set|put|create)"
_HTTP_CLIENTS = "curl|wget|https?|xh|httpie"


def _after(
    programs: str,
    option: str,
    test: Callable[[Value], bool] = values.could_be_chosen,
    extent: Callable[[bytes, int, int], Iterator[Stretch]] = extents.rest_of_argument,
) -> Rule:
    """The value after an option that takes a credential only in these programs."""
    program = rf"""\b(?:{programs})(?:\.exe)?"""
    return Rule(
        "command", rf"""{program}[\s"',]""", rf"{program}(?:{_GAP}{_SAME_COMMAND})??{_GAP}{option}", test, extent
    )


def _piped(argument: str) -> Rule:
    echo = r"""\b(?:echo|printf)(?: +-[ne]+| +["']?%s(?:\\n)?["']?)* +"""
    place = rf"{echo}{argument} *\|[^\n|;&]*(?:{_READS_STDIN})"
    return Rule("piped-password", _READS_STDIN, place, values.could_be_chosen)


_COMMANDS = (
    _after(r"mysql\w*|mariadb[\w-]*|7za?|(?:un)?rar", "-p"),
    _after(r"login|mongo\w*|cqlsh|cypher-shell|twine|rabbitmqadmin|smbmap|mssql-cli", rf"-p(?:{_GAP}|=)"),
    _after(r"sqlcmd|bcp|[oi]sql|(?:un)?zip|ipmitool|mosquitto_\w+|ssh-keygen", rf"-P{_GAP}?"),
    _after("ssh-keygen", rf"-N{_GAP}"),
    _after("(?:redis|valkey|keydb)-cli", rf"(?:-a|AUTH|auth){_GAP}"),
    _after(r"ldap[a-z]+|add-(?:generic|internet)-password", rf"-w{_GAP}"),
    _after("openssl", rf"(?:-[kK]{_GAP}|{_QUOTE}pass:)"),
    _after("openssl", rf"-passout{_GAP}{_QUOTE}pass:"),
    _after("smbclient|rpcclient", rf"(?:-U|--user)(?:{_GAP}|=)?{_QUOTE}[^\s%]+%"),
    _after("lftp", rf"-u{_GAP}{_QUOTE}[^\s,]+,"),
    _after(r"security (?:import|export|[a-z-]+-keychain)", rf"-[pP]{_GAP}"),
    _after("composer", rf"(?:http-basic\.\S+{_GAP}\S+|(?:bearer|[a-z]+-oauth|gitlab-token)\.\S+){_GAP}"),
    _after("bundle config", rf"[\w-]+(?:\.[\w-]+){{2,}}{_GAP}{_QUOTE}[^\s:]+:"),
    _after("secret set|put-parameter", rf"(?:--body|-b|--value)(?:{_GAP}|=)"),
    _after("htpasswd", rf"-[a-zA-Z]*b[a-zA-Z]*(?:{_GAP}-\w+)*{_GAP}(?:\S*[./]\S*{_GAP})?[\w.@-]+{_GAP}"),
    _after("rabbitmqctl", rf"(?:add_user|change_password){_GAP}\S+{_GAP}"),
    _after("vault|wandb|cargo|pulumi", rf"login(?:{_GAP}--[a-z]+)*{_GAP}", values.is_unusual),
    _after("(?i:signtool|schtasks|cmdkey)", rf"(?i:/r?p{_GAP}|/pass:)"),
    _after("curl", rf"(?:-[a-zA-Z]*b|--cookie){_GAP}{_QUOTE}", values.is_secret_cookie, extents.pairs),
    _after(
        _HTTP_CLIENTS,
        rf"""(?:-[a-zA-Z]*[uU]|-a|--(?:proxy-)?user|--auth)(?:{_GAP}|=)?{_QUOTE}[^\s:"']*:""",
        values.is_literal,
    ),
    _after(
        _HTTP_CLIENTS,
        rf"""(?:-[a-zA-Z]*u|-a|--user){_GAP}{_QUOTE}(?P<value>[\w.-]+):[xX]?(?:[\s"']|$)""",
        values.is_unusual,
    ),
    Rule("command", "sshpass", rf"sshpass{_GAP}(?:-v{_GAP})?-p{_GAP}?", values.could_be_chosen),
    Rule("command", r"(?i:net\W+user)", r"\b(?i:net user) +[\w.-]+ +", values.is_unusual),
    Rule("command", "(?i:SecureString)", r"(?i:ConvertTo-SecureString +(?:-String +)?)", values.could_be_chosen),
    _piped(r"""(?P<value>[^\n|"']*[^\s|"'])"""),
    _piped(r'''"(?P<value>(?:[^"\\]|\\.)+)"'''),
    _piped("'(?P<value>[^']+)'"),
    Rule("piped-password", "<<<", rf"(?:{_READS_STDIN})[^\n|;&<]*<<< *", values.could_be_chosen),
)

# Values that a name introduces. `names.kind_of` says which names count.

_FIRST_OF_TWO_WORDS = r"(?i:api|access|secret|private|license|signing|encryption|page|design|unexpected) "
_NAME = rf"(?P<name>(?:{_FIRST_OF_TWO_WORDS})?{names.NAME})"
_AFTER_NAME = r"""(?:\\?["'`]\]?|\*\*)?"""
_TYPE = r"""(?::[ \t]*&?[\w.\[\]<>?' |]{1,40}?| (?:string|\[\]byte))"""
_VALUE_FIELD = rf"{_QUOTE}(?i:(?:parameter)?value|default){_IS}"
_NAME_FIELD = rf"{_QUOTE}(?i:name|key){_IS}{_QUOTE}{_NAME}{_QUOTE}"
_TALK_OF_A_CREDENTIAL = (
    r"(?i:password|passphrase|\b(?:secret|token|api key|access key|credentials|log ?in)\b"
    r"|\bjwt\.(?:sign|encode)|/user:)"
)
_ELEMENT_TEXT = r"(?P<value>[^<\s](?:[^<]*[^<\s])?)\s*</"
_CONNECTS = r"(?:getConnection|PDO|mysqli(?:_connect)?|DBI->connect)\("
_WHOSE = r"(?: (?:for|of|on)(?: [\w@.'-]+){1,4}?)?"


def _named(
    name: str,
    place: str,
    test: Callable[[Value], bool],
    extent: Callable[[bytes, int, int], Iterator[Stretch]] = extents.word,
) -> Rule:
    return Rule(name, names.HINT, place, test, extent)


_NAMED = (
    _named(
        "assignment",
        rf"{_NAME}{_AFTER_NAME}[ \t]*(?:[:?]=|=>|<-|:-|=|:|\xef\xbc\x9a)(?:\*\*)?[ \t]*",
        values.is_assigned_secret,
    ),
    _named("assignment", rf"{_NAME}{_TYPE}[ \t]*=[ \t]*", values.is_quoted_secret),
    _named("assignment", rf"{_NAME}{_AFTER_NAME}\)?[ \t]*(?:[=!]==?|\|\||\?\?|or)[ \t]*", values.is_secret_argument),
    _named(
        "setting",
        rf"(?m:^)[ \t]*(?:- |export )?{_NAME}(?:: +| *= *)",
        values.is_secret_with_spaces,
        extents.rest_of_line,
    ),
    _named(
        "setting",
        rf"\b(?:ENV|ARG|setx|setenv|set -\w+|config(?:ure)? set|(?i:config) SET|secrets set) +"
        rf"{_QUOTE}(?:\S*[/:])?{_NAME}{_QUOTE} +",
        values.fits_its_name,
    ),
    _named("yaml-block", rf"{_NAME}: +[|>][+\d-]*[ \t]*\r?\n", values.fits_its_name, extents.block),
    _named("next-line", rf"{_NAME}(?: is)?:(?:\*\*)?[ \t]*\r?\n", values.is_secret_below, extents.lines_below),
    _named("option", rf"""(?:^|[\s"'\[])--?{_NAME}{_GAP}""", values.is_secret_option),
    _named(
        "xml",
        rf"<{_NAME}(?: [^<>]*)?>\s*(?:<!\[CDATA\[)?{_ELEMENT_TEXT}",
        values.fits_its_name,
    ),
    _named("xml", rf"""<[\w:-]+ (?:name|key)=["']{_NAME}["'][^<>]*>\s*{_ELEMENT_TEXT}""", values.fits_its_name),
    _named("xml", rf"<(?:key|name)>{_NAME}</\w+>\s*<(?:string|value)>\s*{_ELEMENT_TEXT}", values.fits_its_name),
    _named(
        "name-and-value",
        rf"""Value\("(?P<value>[^"\n]+)", *for\w+: *"{_NAME}\"""",
        values.fits_its_name,
    ),
    _named("name-and-value", rf"{_NAME_FIELD}[\s,]*(?:type=\S+ +)?{_VALUE_FIELD}", values.fits_its_name),
    _named(
        "name-and-value", rf"""{_VALUE_FIELD}["'](?P<value>[^"'\n]+)["'][\s,]*{_NAME_FIELD}""", values.fits_its_name
    ),
    _named("name-and-value", rf"""["']{_NAME}["'] *, *""", values.is_second_of_pair),
    _named("argument", rf"{_NAME}\( *", values.is_secret_argument),
    _named("argument", rf"""{_NAME}[\]"']*\)\.(?:fill|type|send_?[kK]eys)\(""", values.is_quoted_secret),
    _named("netrc", r"\bmachine\s+\S+\s+login\s+\S+\s+password\s+", values.could_be_chosen),
    _named(
        "prose",
        rf"{_NAME}{_AFTER_NAME}(?:{_WHOSE}(?: is| was| to| as| ?[:=])(?: now| set to)?:?)? +",
        values.is_secret_in_prose,
    ),
    Rule(
        "user-and-password",
        r"(?i:auth|login|cred)\w* ?[=(]",
        r"""(?i:auth|login|credentials?)\w* ?(?:= ?[(\[]|\() *["'][^"'\n]*["'] *, *""",
        values.is_quoted_password,
    ),
    Rule(
        "user-and-password",
        "(?i:cred|log ?in|sign in)",
        r"\b(?i:credentials|creds|log ?in|sign in)(?: are| is| as| with)?:? +[\w.@-]+(?: ?/ ?|:)",
        values.is_unusual,
    ),
    Rule(
        "user-and-password",
        _CONNECTS,
        rf"""{_CONNECTS}\s*(?:(?:"[^"\n]*"|'[^'\n]*'|\$?\w+)\s*,\s*){{2}}""",
        values.is_quoted_password,
    ),
    Rule("nearby", _TALK_OF_A_CREDENTIAL, _TALK_OF_A_CREDENTIAL, values.is_random_and_no_id, extents.words_nearby),
    Rule(
        "sql",
        "(?i:identified)",
        r"(?:IDENTIFIED|(?i:(?:user|to) \S+\s+identified))(?i:(?: with \w+)? by) +",
        values.is_quoted_or_unusual,
    ),
)

RULES = (*_SHAPES, *_ADDRESSES, *_HEADERS, *_COMMANDS, *_NAMED)
