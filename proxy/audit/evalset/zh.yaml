# Model-written and model-labelled conversations. The digressions are shared, so that long cases stay short to read.
shared:
  - &tea
    - user: 绿茶和红茶到底差在哪儿？
    - assistant: 主要差在工艺，而不是茶树。绿茶采下来很快就杀青，用高温让酶失去活性，所以叶子保持绿色，味道清鲜。红茶要先萎凋、揉捻，再让茶叶充分氧化，茶汤变红，涩味减少，多出甜香。乌龙茶介于两者之间。同一批鲜叶，理论上可以做成任何一种。
    - user: 那泡的时候水温有讲究吗？
    - assistant: 有。细嫩的绿茶怕烫，水开后晾一会儿再冲，也别盖盖子，不然容易闷黄发苦。红茶和乌龙茶要用热一些的水，香气才出得来，但出汤要快。比水温更容易出错的是浸泡时间，觉得苦就先缩短时间，再考虑少放茶叶。
  - &running
    - user: 刚开始跑步，膝盖有点酸，正常吗？
    - assistant: 轻微的酸胀很常见，多半是量加得太快，肌腱还没跟上心肺。可以跑走交替，隔天跑一次，步子迈小一点，让脚落在身体正下方。平时练练臀部和大腿的力量，膝盖的负担会小很多。如果出现肿胀、刺痛，或者休息几天也不见好，就该去医院看看。
    - user: 跑前要不要拉伸？
    - assistant: 跑前更适合动态热身，比如快走、摆腿、弓步，让身体热起来，关节活动开。静态拉伸放到跑后比较好，每个动作保持一会儿，有牵拉感就够了，不必追求疼。其实最简单的热身，就是把开头一段跑得很慢，慢到能轻松聊天。
  - &stars
    - user: 为什么星星会眨眼，行星却不怎么闪？
    - assistant: 闪烁来自大气。空气冷热不均，不停地翻动，光线穿过时就被来回折射。恒星太远，看上去只是一个点，光路稍有偏折，亮度就明显变化。行星近得多，其实是个很小的圆面，各处的闪烁互相抵消，所以显得稳定。越靠近地平线，穿过的空气越厚，闪得越厉害。
    - user: 城市里还能看到银河吗？
    - assistant: 基本看不到，灯光把夜空照得太亮了。要去远离城镇的山区或草原，挑没有月亮的晴夜，夏秋两季最合适。到了以后先别看手机，让眼睛在黑暗里适应一阵子。肉眼看到的银河像一条淡淡的云带，没有照片里那么鲜艳，但依然很震撼。
  - &cooking
    - user: 炒青菜怎么才能不出水、不发黄？
    - assistant: 关键是锅热、菜干、时间短。洗完的菜要沥干，一次别炒太多，否则锅里温度一降，就变成煮菜了。先下菜梗，再下叶子，大火快翻，临出锅再放盐，因为盐会把水分逼出来。不要盖锅盖，也不要早早放醋，叶绿素遇酸就会变黄。
    - user: 肉丝总是炒得很柴呢？
    - assistant: 先看切法，牛肉要逆着纹理切。切好后加一点盐和水抓到发黏，再裹一层薄淀粉，最后拌点油防止粘连。下锅滑到刚变色就盛出来，等配菜炒好再倒回去翻匀。肉柴多半是在锅里待得太久，分两步炒就能解决大部分问题。
  - &canal
    - user: 古代为什么要花那么大力气修大运河？
    - assistant: 因为政治中心在北方，粮食产区却逐渐移到了南方，而主要的河流都是东西走向。陆路运粮，人和牲口在路上就要吃掉一大半，水运便宜得多。运河把几条水系连了起来，都城的供给才有保障，沿岸也因此兴起了一批繁华的商业城市。
    - user: 后来怎么就衰落了？
    - assistant: 原因有好几个。黄河改道冲断了河道，泥沙淤积使维护费用越来越高，战乱又让疏浚停了下来。与此同时，轮船海运和铁路出现了，速度更快，成本更低，漕运便没有了存在的理由。不过江南一段至今仍在通航，运的多是煤炭和建材。
  - &cats
    - user: 猫为什么总爱钻纸箱？
    - assistant: 猫是伏击型的猎手，同时也怕被更大的动物盯上，四面有遮挡的地方让它既能观察又觉得安全。纸板还保温，而猫喜欢的温度比人高一些。有研究发现，刚到收容所的猫如果有箱子可躲，适应得会更快。所以纸箱不只是玩具，也是它减压的地方。
    - user: 打呼噜就一定是高兴吗？
    - assistant: 不一定。放松的时候会打呼噜，紧张、疼痛或者讨食的时候也会，有点像自我安抚。要结合别的信号一起看：身体舒展、眼睛半闭，多半是舒服；缩成一团、不吃东西、躲着人，就算在打呼噜，也可能是生病了，最好带去检查。
  - &writing
    - user: 练毛笔字应该从哪种字体入手？
    - assistant: 多数人从楷书入手，因为笔画交代得清楚，容易看出毛病。也有老师主张先写隶书或篆书，笔法简单，便于练习中锋和控笔。更重要的是选一本自己真心喜欢的字帖，坚持临下去，不要频繁更换。动笔之前多读帖，看清每一笔的起止和位置。
    - user: 写了很久没进步怎么办？
    - assistant: 多半是在抄字，而不是临帖。试着一次只写一个字，写完和原帖并排比较，找出差别最大的一处，下一遍专门改它。等写像了，再合上字帖背着写。这样看起来慢，其实比整页整页地写有效得多。隔段时间翻翻旧作，也能看到自己的变化。
  - &battery
    - user: 手机电池是不是用光了再充比较好？
    - assistant: 那是老式镍电池留下的说法。锂电池恰恰相反，浅充浅放更耐用，长时间停在满电或者没电的状态都会加快老化。最伤电池的是高温，比如一边充电一边玩大型游戏，或者把手机留在暴晒的车里。日常随用随充就行，不必太紧张。
    - user: 冬天掉电快又是怎么回事？
    - assistant: 低温下电解液变得黏稠，离子移动得慢，电池内阻升高，电压一下子就掉到关机线以下。电量其实还在，回到暖和的地方就会恢复。户外可以把手机放在贴身的口袋里。要注意的是别在很冷的时候充电，那样造成的损伤是恢复不了的。

cases:
  # Follow-up questions: the last message makes sense only with what came before it.
  - id: zh-third-name
    tags: [follow-up, zh]
    budget: 1200
    messages:
      - [*tea, *running, *stars, *canal, *cats, *battery]
      - user: 帮我的面包店想三个名字。
      - assistant: 一是“麦田早安”，二是“巷口炉火”，三是“慢慢发酵”。
      - user: 给第三个配一句广告语。
    must_contain: [慢慢发酵]
    answer_contains: [发酵]
  - id: zh-leave-note
    tags: [follow-up, zh]
    budget: 1200
    messages:
      - [*cooking, *writing, *battery, *stars, *tea, *running]
      - user: 写个请假条，下周三去医院复查。
      - assistant: 主管您好，我下周三需到医院复查，申请请假一天，手头的报表会在周二下班前交接完毕，望批准。
      - user: 改成半天。
      - assistant: 主管您好，我下周三上午需到医院复查，申请请假半天，报表会提前交接，望批准。
      - user: 再翻成英文。
    must_contain: [下周三上午, 请假半天]
    answer_contains: [Wednesday]
  - id: zh-within-budget
    tags: [follow-up, zh]
    budget: 1200
    messages:
      - user: 想给我爸买个剃须刀，五百以内，他不喜欢要连手机的那种。
      - assistant: 明白，挑操作简单的就好。
      - [*canal, *cats, *stars, *cooking, *writing, *tea]
      - user: 刚看到一款往复式的，卖569，带蓝牙。
      - assistant: 往复式剃得比较干净，适合胡子硬的人。
      - user: 那它符合我的要求吗？
    must_contain: [五百以内, 不喜欢要连手机, 569]
  - id: zh-split-the-bill
    tags: [follow-up, zh]
    budget: 1200
    messages:
      - [*running]
      - user: 这次团建我们一共去了１２个人，包车花了１８００元。
      - assistant: 好的，还有别的开销吗？
      - user: 饭钱的单子还没找到，等会儿告诉你。
      - assistant: 不急。
      - [*battery, *tea, *cats, *canal, *stars, *writing]
      - user: 找到了，2400。每人该出多少？
    must_contain: [１２个人, １８００元]
    answer_contains: [350]
  - id: zh-deploy-again
    tags: [follow-up, zh]
    budget: 1200
    messages:
      - user: 服务起不来，日志说8443端口被占用，配置在/etc/gateway/app.toml。生产机不能重启。
      - assistant: 先查一下是哪个进程占着端口，再决定停掉它还是换端口。
      - user: 我去问问运维，先聊点别的。
      - assistant: 好啊。
      - [*stars, *cooking, *cats, *running, *canal, *tea]
      - user: 运维说那个进程不能动。那我该改哪儿？
    must_contain: [8443, /etc/gateway/app.toml, 不能重启]
    answer_contains: [app.toml]

  # Topic jumps: several errands in one chat, with values that look alike or change on the way.
  - id: zh-hotel-and-restaurant
    tags: [topic-jump, zh]
    budget: 1200
    messages:
      - user: 帮我查一下湖畔宾馆的电话。
      - assistant: 湖畔宾馆的电话是0571-55501234。
      - [*tea, *battery]
      - user: 换个事，桂香楼的订座电话是多少？
      - assistant: 桂香楼的电话是0571-55507788。
      - [*writing, *canal, *running, *cats, *stars]
      - user: 我要晚点才能入住，该打哪个号码？
    must_contain: [0571-55501234]
    answer_contains: [55501234]
  - id: zh-colour-change
    tags: [topic-jump, zh]
    budget: 1200
    messages:
      - user: 我要一个红色的双肩包，明天18:00前必须送到，不然就不要了。
      - assistant: 好的，我按这个时间找有现货的。
      - [*cats, *cooking]
      - user: 包还是换成黑色吧，耐脏。
      - assistant: 好，黑色。
      - [*stars, *running, *canal, *battery, *writing]
      - user: 把我的要求整理一下发给店家。
    must_contain: [黑色, 18:00, 不然就不要了]
    answer_contains: [黑色]
    answer_excludes: [红色]
  - id: zh-new-phone-number
    tags: [topic-jump, zh]
    budget: 1200
    messages:
      - user: 我的手机号是13900001111。
      - assistant: 已记录。
      - [*writing, *tea]
      - user: 刚才说错了，手机号是13900002222。
      - assistant: 已更正。
      - [*canal, *cooking, *stars, *cats, *running]
      - user: 帮我写一条给快递员的留言，附上联系方式。
    must_contain: [13900002222]
    answer_contains: [13900002222]
    answer_excludes: [13900001111]
  - id: zh-partial-refund
    tags: [topic-jump, zh]
    budget: 1200
    messages:
      - user: 我买的3680元的年卡能退吗？合同号HT2026110457。
      - assistant: 可以按剩余的月份退，也可以只退私教课的部分。
      - user: 那年卡留着，只退私教课的368元。
      - assistant: 好的。
      - [*battery, *stars, *tea, *canal, *cats, *cooking]
      - user: 退款申请上的金额和合同号怎么填？
    must_contain: [368元, HT2026110457]
    answer_contains: [368, HT2026110457]
  - id: zh-rule-across-topics
    tags: [topic-jump, zh]
    budget: 1200
    messages:
      - [*cats]
      - user: 对了，以后帮我写的东西里别用感叹号，我们领导看着烦。
      - assistant: 记住了。
      - [*canal, *running, *tea, *battery, *stars, *cooking]
      - user: 写一段年会的开场白。
    must_contain: [别用感叹号]
    answer_excludes: [！]

  # Returns: something said once, long ago, matters again.
  - id: zh-invoice-title
    tags: [return, zh]
    budget: 1200
    messages:
      - [*tea]
      - user: 发票抬头写青禾远山文化传播有限公司，税号91330100MA2XK7QP3D。
      - assistant: 好的，开票时会用这个信息。
      - [*running, *stars, *cooking, *canal, *cats, *writing, *battery]
      - user: 可以开票了，信息你那儿都有吧？念一遍我核对下。
    must_contain: [青禾远山文化传播有限公司, 91330100MA2XK7QP3D]
    answer_contains: [91330100MA2XK7QP3D]
  - id: zh-pregnancy
    tags: [return, zh]
    budget: 1200
    messages:
      - user: 跟你说个好消息，我怀孕三个月啦。
      - assistant: 恭喜！祝一切顺利。
      - [*canal, *stars, *writing, *battery, *cats, *cooking]
      - user: 周末朋友约我去泡温泉、吃日料，有什么要注意的？
    must_contain: [怀孕]
    answer_contains: [孕]
  - id: zh-parking-spot
    tags: [return, zh]
    budget: 1200
    messages:
      - user: 车停在B2层F区217，我先去逛了，边逛边聊。
      - assistant: 好，逛得开心。
      - [*cats, *tea, *running, *battery, *canal, *writing]
      - user: 逛完了，我该往哪儿走来着？
    must_contain: [B2层F区217]
    answer_contains: [217]
  - id: zh-back-to-the-offer
    tags: [return, zh]
    budget: 1200
    messages:
      - user: 我手上有两个工作机会。苏州那家月薪一万六，不加班；深圳那家两万三，但是大小周。
      - assistant: 收入和时间各有取舍。你更看重哪一样？
      - user: 父母都在无锡，身体不太好。我再想想。
      - assistant: 好，不着急。
      - [*stars, *cooking, *writing, *tea, *cats, *battery]
      - user: 回到最开始的问题，你觉得我该选哪个？
    must_contain: [一万六, 两万三, 父母都在无锡]
    answer_contains: [苏州]
  - id: zh-what-you-said
    tags: [return, zh]
    budget: 1200
    messages:
      - [*battery]
      - user: 阳台朝北，养什么植物好？
      - assistant: 朝北光线弱，可以养一叶兰或者铁线蕨，前者几乎不用管，后者要保持湿润。
      - [*running, *canal, *stars, *writing, *cooking, *cats]
      - user: 我到花市了，你之前推荐的那两种叫什么？
    must_contain: [一叶兰, 铁线蕨]
    answer_contains: [一叶兰, 铁线蕨]
