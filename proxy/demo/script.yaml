# The demo's chats. A step is an exchange, a change of business state, or `browse`: the chat's `questions`, asked about
# each of the `variants` of each name in turn. In an answer, {a|b} stands for one of the alternatives.
- session: support-chat
  user: customer-17
  system: You are the assistant of an outdoor shop. Be accurate and brief, and never promise what the order system does not show.
  variants: [NAME, lightweight NAME, winter NAME]
  questions:
    - - How well does the SUBJECT cope with bad weather?
      - >-
        The SUBJECT {copes well with steady rain|is made for three seasons|stands up to wind better than to rain}. Its
        outer fabric is {a tight ripstop weave|a coated polyester|a silicone-treated nylon}, and the seams are
        {taped at the factory|double-stitched and sealed|welded rather than sewn}. After a long wet day you may find
        {some damp along the zips|a little condensation inside|the edges slow to dry}, which is normal for gear of this
        weight. Owners who take it to the coast {mostly praise it|say that salt spray does it no harm|rinse it afterwards}.
        For exposed ridges in winter I would {choose something heavier|add a cover|look at the expedition range}, but for
        valleys, forests and ordinary hill weather it is {a safe choice|more than enough|what most walkers take}.
    - - Is the SUBJECT easy to carry on a long walk?
      - >-
        {Yes|Mostly|Fairly}: the SUBJECT packs down to about the size of {a loaf of bread|a water bottle|a rolled towel},
        and comes with {its own stuff sack|a mesh bag|two compression straps}. It travels best
        {low in the pack, close to your back|in a side pocket|under the lid}, where it does not pull you off balance.
        There are lighter models, but they {tear more easily|cost a good deal more|are fiddly with cold hands}, so the saving
        is seldom worth it on a first long route. If you walk with a partner, {share the load by volume|swap it each day|split the parts between you}.
        A trial walk with everything packed will {show quickly whether it suits you|tell you more than the label does}.
    - - And how should the SUBJECT be cleaned and stored?
      - >-
        Clean the SUBJECT with {lukewarm water and a soft sponge|a damp cloth and mild soap|a soft brush, then clear water}.
        Household detergents {strip the coating|leave a film that attracts dirt|weaken the glue}, so they are best avoided.
        Let it dry {in the shade|on a line indoors|away from radiators} until the folds feel dry as well, because mildew
        starts there. Store it {loosely in a cotton bag|on a shelf rather than compressed|somewhere cool and dark}.
        Before the season starts, check {the zips and buckles|the seams and straps|every moving part} for wear: our workshop
        {stocks the usual spares|repairs most damage|can renew the coating}, and a small repair in spring saves a trip from ending early.
    - - What do other buyers say about the SUBJECT?
      - >-
        Buyers of the SUBJECT mostly praise {how simple it is to use|its sturdy feel|the thoughtful details}, and several
        mention that it {still looks good after many trips|replaced a dearer model|suits beginners}. The usual complaint is
        {that the instructions are thin|that the bag is a tight fit|a slight smell when it is new}, which
        {matters little after the first outing|the maker has promised to improve|most people get used to}. Guides who rent it
        out {rarely see it come back broken|like that parts are easy to find|tend to reorder it}. Compared with the rest of
        the range it is {the all-rounder|the plain and dependable one|the comfortable one}, rather than the one for record attempts.
  steps:
    - [Hello! My order number is SO-48213. I live in Leeds., Thank you. Order SO-48213 is one red Ridge tent.]
    - state: {order: SO-48213, status: confirmed, stage: after-sales}
    - ["The invoice title is Northwind Field Trips Ltd. Always copy me on emails to the courier.", Noted on both counts.]
    - ["My budget is 500 pounds for the rest of the kit.", I will keep to that.]
    - ["I'm allergic to wool.", I will leave out anything with wool.]
    - browse: [Ridge tent, Fell sleeping bag, Drift sleeping mat, Tarn rucksack, Ember stove, Beacon head torch]
    - ["Sorry, my budget is actually 650 pounds.", That opens up the down range as well.]
    - browse: [Squall jacket, Scree boots, Brook water filter, Cairn walking poles, Heather fleece, Moor gaiters]
    - ["Could you open a ticket about the missing tent pegs?", "Done. Your ticket is TK-90417, and the pegs go out tomorrow."]
    - state: {order: SO-48213, status: shipped, stage: delivery}
    - browse: [Hollow bivvy bag, Lantern camp light, Glen cook set, Summit daypack, Harbour dry bag, Thicket tarp, Meadow camp chair]
    - ["Back to the earlier question: what did buyers say about the Ember stove?", They mostly praised it.]
    - browse: [Pine hammock, Ford sandals, Gale windshirt, Spring flask, Trail first-aid kit, Crag helmet]
    - ["About the tent: I don't want it any more.", "It has already shipped, so I will send you a return label."]
    - ["Which title goes on the invoice, and what was my ticket for the pegs?", "The invoice is made out to Northwind Field Trips Ltd, and the ticket is TK-90417."]

- session: 旅行规划
  user: traveller-4
  system: 你是一家旅行社的行程顾问。回答要准确、简洁。
  variants: [NAME, NAME东郊, NAME西郊, NAME周边的县城]
  questions:
    - - SUBJECT有什么值得看的？
      - >-
        SUBJECT适合{慢慢逛|边走边看|住下来细看}。上午可以先去{老城区|博物馆|城边的山上}，那时{人少|光线好|天气凉快}；下午沿着{河边|老街|公园的步道}走一走，能看到{本地人的日常生活|不少老建筑|一些手艺作坊}。傍晚推荐找个{高处看日落|茶馆歇脚|夜市转转}。热门景点{最好提前预约|节假日排队很长|周末比较拥挤}，时间紧的话，宁可少去几处，也别走马观花。带着老人的话，中午{留出休息时间|回酒店歇一会儿}会舒服很多。
    - - 在SUBJECT吃饭方便吗？
      - >-
        很方便。SUBJECT的{老字号|家常菜馆|小吃摊}大多集中在{老城一带|菜市场周围|居民区的巷子里}，比景区门口的{实惠|地道|干净}。早餐可以跟着本地人{吃一碗面|喝一碗热汤|买些点心}，正餐建议点{时令蔬菜和招牌菜|小份菜，多尝几样|店里当天的推荐}。口味方面{可以请店家做得清淡些|各家差别不小|一般都能按要求调整}，有忌口的话，点菜时先说清楚。饭点{常常要等位|上菜会慢一些}，错开半小时就从容多了。
    - - SUBJECT住在哪一带比较好？
      - >-
        第一次去SUBJECT，住在{市中心|老城边上|公交枢纽附近}最省心，去主要景点{都不算远|换乘很少|打车也不贵}。想安静一些，可以选{靠近公园的酒店|巷子深处的民宿|新区的公寓}，只是晚上{吃饭的选择少一些|回去要多花点时间}。订房时留意{有没有电梯|隔音的评价|能不能免费改期}，照片好看不等于住得舒服。旺季{价格涨得快|好房间很抢手}，行程定下来以后{尽早下单|先订可退的房型}比较稳妥。
  steps:
    - [你好，我想带父母出去玩，预算两万元以内。我对花生过敏。, 好的，我会按这个预算安排，并避开花生。]
    - [我的手机号是13800138000。每次报价都要含税。, 记下了，之后的报价都含税。]
    - browse: [成都, 西安, 杭州, 苏州, 厦门, 青岛, 桂林, 昆明]
    - [预算改成两万五千元。, 好的，预算已更新。]
    - [先帮我把行程单建起来吧。, 已建好，行程单号是LX20270318。]
    - browse: [大理, 南京, 扬州, 泉州, 洛阳, 长沙, 重庆, 绍兴, 福州, 大连, 贵阳, 武汉, 太原, 兰州]
    - [我的行程单号是多少？预算最后定的是多少？, 行程单号是LX20270318，预算是两万五千元。]

- session: next-visit
  user: customer-17
  system: You are the assistant of an outdoor shop. Be accurate and brief, and never promise what the order system does not show.
  steps:
    - ["Can you suggest warm socks?", "Since you are allergic to wool, I would take the synthetic Fell liner socks."]
