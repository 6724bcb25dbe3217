"""Headlines and posts under the default method. All are made up."""

import pytest

from streamdedup import Deduplicator


def judge(earlier, later, ids=("a", "b")):
    with Deduplicator() as dedup:
        dedup.check(earlier, id=ids[0])
        return dedup.check(later, id=ids[1])


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("柳溪大桥十二月通车，全长三千五百米", "柳溪大橋12月通車　全長３５００米"),
        ("柳溪县今年新增就业1.2万人", "柳溪县今年新增就业12,000人"),
        ("我国首座潮汐电站在柳溪举办开工仪式", "中国首座潮汐电站在柳溪举行开工仪式"),
        ("柳溪大桥今日通车 两岸车程缩短一半", "【快讯】柳溪大桥今日通车，两岸车程缩短一半_柳溪网"),
        ("Tarn Bank lifts prime rate to 16-1/2 pct", "TARN BANK LIFTS PRIME RATE TO 16.50 PERCENT"),
        ("U.S. ferry firm adds four routes", "US ferry firm added 4 routes"),
        ("Tarn Valley dam reopens to anglers", "Tarn Valley dam reopens to anglers | The Upland Daily Post"),
        ("Tarn Valley dam reopens to anglers after repairs", "Tarn Valley dam reopens after repairs"),
        ("Плотина снова открыта для рыбаков после ремонта", "ПЛОТИНА СНОВА ОТКРЫТА для рыбаков после ремонта (фото)"),
        ("เขื่อนเปิดให้ตกปลาอีกครั้งหลังซ่อมเสร็จ", "ด่วน เขื่อนเปิดให้ตกปลาอีกครั้งหลังซ่อมเสร็จ"),
        ("Café owners protest at new terrace fees", "Cafe\u0301 owners protest at new terrace fees"),
    ],
)
def test_a_copy_may_add_drop_and_respell(earlier, later):
    assert judge(earlier, later).duplicate_of == "a"


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("柳溪县政府宣布明年起上调居民用水阶梯价格", "柳溪县政府宣布明年起下调居民用水阶梯价格"),
        ("柳溪县政府宣布明年起上调居民用水价格", "柳溪县政府宣布明年起不上调居民用水价格"),
        ("柳溪大桥主体工程今日合龙", "柳溪大桥主体工程将今日合龙"),
        ("柳溪药业被松岗集团收购", "柳溪药业松岗集团收购"),
        ("柳溪队点球淘汰松岗队挺进四强", "松岗队点球淘汰柳溪队挺进四强"),
        ("【柳溪】今日空气质量优良适宜出行", "【松岗】今日空气质量优良适宜出行"),
        ("今晨最低气温5度，出行注意保暖", "今晨最低气温-5度，出行注意保暖"),
        ("柳溪药材市场每日观察（43）", "柳溪药材市场每日观察（44）"),
        ("Tarn Foods shares close up 4 pct on results", "Tarn Foods shares close down 4 pct on results"),
        ("Tarn Foods will close its northern bakery", "Tarn Foods won't close its northern bakery"),
        ("Tarn Foods plans northern bakery expansion", "Tarn Foods cancels plans for northern bakery expansion"),
        ("Tarn Foods acquired Upland Mills last year", "Tarn Foods acquired by Upland Mills last year"),
        ("Council votes for new harbour wall", "Council votes against new harbour wall"),
        ("Upland Rovers United beat Tarn", "Tarn beat Upland Rovers United"),
        ("Tarn Bank cuts rate to 10.5 pct from 11 pct", "Tarn Bank cuts rate to 10 pct from 10.5 pct"),
        ("<TARN INC> 4TH QTR JAN 31 NET", "UPLAND MILLS INC <UPM> 4TH QTR JAN 31 NET"),
        ("Order 90071992547409931234 has shipped today", "Order 90071992547409931235 has shipped today"),
        ("Why teams still choose C++ for engines", "Why teams still choose C# for engines"),
        ("Fine rises to $500 for late harbour returns", "Fine rises to €500 for late harbour returns"),
        ("柳溪指数涨幅扩大至1%，现报3502.14点。", "柳溪指数涨幅扩大至1.6%，最新报3523.08点。"),
        ("柳溪社3月4日电，截至目前，港口到货量达70万吨。", "柳溪社3月5日电，截至目前，港口到货量达70万吨。"),
        (
            "TARN, March 4 (Reuters) - The port handled 70 ships today",
            "TARN, March 5 (Reuters) - The port handled 70 ships today",
        ),
        ("???", "!!!"),
    ],
)
def test_a_swap_a_negation_or_a_turn_is_other_news(earlier, later):
    assert judge(earlier, later).verdict == "unique"


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("Tarn Foods to close northern bakery", "CORRECTED - Tarn Foods to close northern bakery"),
        ("柳溪大桥今日通车两岸车程缩短", "（更正）柳溪大桥今日通车两岸车程缩短"),
        ("Tarn Valley dam reopens today", "Tarn Valley dam reopens today after engineers seal cracked spillway"),
    ],
)
def test_a_correction_or_an_extension_names_what_it_updates(earlier, later):
    verdict = judge(earlier, later)
    assert (verdict.verdict, verdict.updates) == ("unique", "a")


def test_under_the_same_id_even_a_small_addition_is_passed_on():
    earlier, later = "Tarn Valley dam reopens to anglers today", "The Tarn Valley dam reopens to anglers today"
    assert judge(earlier, later).is_duplicate
    assert judge(earlier, later, ids="aa").updates == "a"
    assert judge(earlier, earlier.upper(), ids="aa").is_duplicate
