"""The words that shape a unit's code and role, mostly English and Chinese.

Stored indexes hold those codes, so these lists must never change. New words go in vocabulary.toml.
"""

# A light word can come and go without changing the news. A negation reverses it. A qualifier says that it has not
# happened yet or is in doubt, or changes who did it to whom. A correction says that an earlier message was wrong.
PLAIN, LIGHT, NEGATION, QUALIFIER, CORRECTION = range(5)

ROLES = {
    LIGHT: """
        a an the of in on at to for with and as is are was were be been has have had it its that this which who s
        say said inc corp co ltd plc
        的 了 着 之 地 得 和 与 及 等 已 在 于 为 呢 吗 啊 吧 份 也 都 就 还 该 其 此 这 他 她 它 所 以 对 个
    """,
    NEGATION: """
        not no never neither nor without cannot cant wont dont doesnt didnt isnt arent wasnt werent hasnt havent
        deny denies denied reject refuse fail false fake cancel cancelled halt suspend withdraw unlikely against
        не нет nicht kein keine pas não nao non
        不 没 未 无 非 否 勿 拒 假 谣 停 撤
    """,
    QUALIFIER: """
        may might could if reportedly rumor rumour allegedly delay postpone by former ex deputy vice
        将 拟 或 传 被 遭 副
    """,
    CORRECTION: "correct correction",
}

# Each line is one word. Regular endings (-s, -ed, -ing) need no entry.
SAME_WORDS = """
    rise rose risen
    fall fell fallen
    sell sold
    buy bought
    win won
    lose lost
    take took taken
    make made
    hold held
    pay paid
    meet met
    see saw seen
    give gave given
    get got
    percent pct
    million mln
    billion bln bn
    dollar dlr
    quarter qtr
    share shr
    year yr
    month mth
    january jan
    february feb
    august aug
    september sep sept
    october oct
    november nov
    december dec
    versus vs
"""

# Chinese words of two characters, and what stands for each in a headline or a title.
SAME_PAIRS = {
    "我国": "中国",
    "举办": "举行",
    "今天": "今日",
    "昨天": "昨日",
    "明天": "明日",
    "取消": "cancel cancel",
    "推迟": "delay delay",
    "更正": "correction correction",
    "勘误": "correction correction",
}

NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
ORDINAL_WORDS = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth"
