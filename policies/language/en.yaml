# English. The format is described in common.yaml.
stemmer: english
stopwords: >-
  a about above actually after again all also am an and another any anything are aren as at back be because been before
  being below between both but by can could couldn d did didn do does doesn doing don down during each else even few
  for from further get give going good got great had has have haven having he hello help her here hers herself hey hi him
  himself his how i if in into is isn it its itself just kind know let like ll looking m make many may maybe me might
  more most much must my myself need no nor not now of off ok okay on once one ones only or other our ours out over own
  please question re really recommend remind s same shall she should so some something still such suggest sure t tell
  than thank thanks that the their theirs them then there these they thing things think this those through to too under
  until up us ve very want was wasn way we well were what when where which while who whom why will with won wondering
  would yeah yes you your yours yourself

macros:
  start: '^\W*(?:(?:and|but|also|oh|ok|okay|so|well|hey|hi|btw|fyi|by the way|one more thing|ps|please|pls|just|kindly|note|important|rule)\W+)*'
  i: '\b(?:i|we)(?:''m|''re|''ve|''d|''ll| am| are| have| would| will| do)?(?: (?:\w+ly|just|also|still|much|always|often|do|very|tend to|try to))*'
  not: '(?:don''?t|do not|won''?t|will not|can''?t|can ?not|never|no longer)'
  verb: '(?:use|reply|answer|respond|write|send|copy|cc|bcc|include|add|keep|call|address|refer|format|put|sign|end|start|begin|give|show|ask|check|confirm|run|mention|suggest|recommend|tell|remind|notify|email|text|book|cite|explain|list|quote|speak|talk|translate|convert|round|avoid|skip|leave|loop|stick|prefer|treat|be|make|flag|attach|bill|ship|log|test|commit|push|touch|modify|change|edit|delete|share|contact|schedule|let|mark|spell)'
  month: '(?:january|february|march|april|may|june|july|august|september|october|november|december|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)'
  is: '(?:''s| is| are| will be| should be| must be| to| as|:|=)(?: now| actually)?:? *'
  id: '#?([a-z]{0,12}[-_]?\w*\d[\w-]*)'
  number: '(?: (?:number|no\.?|id|ref|reference|code))?'
  proper: '((?-i:[A-Z][\w''-]+(?: [A-Z][\w''-]+){0,3}))'

cues:
  question:
    - '\?\W*$'
    - '{start}(?:what|which|who|whose|where|why|how)(?:''s| is| are| was| were| do| does| did| can| should| about| many| much| long)\b'
    - '{start}(?:(?:do|does|did|can|could|should|would|will) (?:you|i|we|they|all)|is (?:it|there|this|that)|are (?:there|you|all))\b'
  request:
    - '\b(?:can|could|would|will) you\b'
    - '{i} (?:want|need|like to|love to|looking|trying|planning|hoping|wondering|thinking (?:of|about))\b'
    - '{start}(?:help|tell|show|give|find|write|explain|describe|list|create|make|fix|add|build|implement|book|plan|draft|compare|recommend|suggest|let''s)\b'
  first_person: ['\b(?:i|my|we|our|mine|myself)\b']
  # Holds even when worded as a polite question.
  standing:
    - '\b(?:from now on|from here on|going forward|henceforth|in (?:the )?future,|for (?:the rest of|all future)|standing (?:rule|instruction|order)|house rule|ground rule|under no circumstances|at all times|no matter what|without exception)'
    - '\b(?:can|could|would|will) you (?:please )?(?:always|never|stop|avoid|make sure|call me|keep (?:me|your|all|answers|replies))\b'
    - '\b(?:can|could|would|will) you (?:please )?(?:copy|cc|bcc|include|loop) me\b.{0,30}\b(?:all|every|any)'
  rule:
    - '{start}(?:always|never) \w+'
    - '[,;:-] +(?:and |but |so |please )?(?:always|never) {verb}\b'
    - '\b(?:you|answers?|repl(?:y|ies)|responses?|code|e-?mails?|messages?|output) (?:should|must|have to|has to|needs? to|are to|may) (?:always|never|not|only)\b'
    - '\b(?:want|need|like|expect) you to (?:always|never|only|stop|avoid|not)\b'
    - '{start}(?:{not}|stop|avoid|refrain from) (?:ever |\w+ing\b|{verb}\b|forget)'
    - '{start}(?:make sure|be sure|ensure|remember (?:to|that)|remember[:,]|keep in mind|bear in mind|stick (?:to|with)|only (?:use|ever|reply|answer|respond|suggest|recommend|contact))'
    - '{start}(?:copy|cc|bcc|loop|include|put|keep|notify|ping|call|address|refer to) me\b'
    - '{start}{verb}\b.{0,60}\b(?:(?:on|in|to|for|with|at the \w+ of) (?:all|every|each|any)|every time|each time|whenever|everything|everywhere|by default|always|never)\b'
    - '{start}(?:whenever|every time|each time|any ?time|(?:when|before|after|if) you)\b.{3,120}(?:,| please| always| never) ?(?:please |always |never )?{verb}\b'
    - '{start}(?:all|every|each|any) .{0,50}\b(?:must|should|has to|have to|needs? to|go(?:es)? to)\b'
    - '{start}(?:(?:reply|answer|respond|speak|talk)(?: to me)? (?:only )?(?:in|with|using|briefly)|keep (?:it|them|(?:your |the |all )?(?:answers|replies|responses)) \w+|be (?:brief|concise|formal))\b'
    - '{start}use [\w -]{2,30}(?:,? (?:not|instead of|rather than|only)\b| units| spelling| time| format)'
    - '{start}no [a-z -]{3,30},? (?:please|ever)\b'
    - '\b(?:give|show|quote|put|keep|write|list)(?: me)?(?: all| any| the)? (?:measurements|prices|amounts|times|dates|units|temperatures|distances|answers|replies|everything) in\b'
    - '{i} (?:want|need|like|expect) to be (?:copied|cc''?e?d|notified|informed|included|kept|called|addressed)\b'
  # Loose signs of an instruction. They count only in a short message that asks nothing.
  directive:
    - '\b(?:all|every\w*|each|any\w*|always|never|whenever)\b.*\b(?:you|me|please)\b|\b(?:you|please)\b.*\b(?:all|every\w*|each|any\w*|always|never|whenever)\b'
    - '\byou (?:should|must|need to|have to|are to)\b|\b(?:that|if) you\b|\bfor me\W*$|\b(?:replies|answers|responses)\b'
    - '(?:^|[,;:] |\b(?:so|and|but) )(?:please )?(?:do not|don''?t|no|skip|avoid|only) \w+ ?\w*|\b(?:i|we) use\b'
    - '\b(?:i|we|my \w+)(?: (?:can''?t|cannot|won''t|mustn''t)|(?:''m|''re| am| are| is) not| (?:have|has) (?:no|zero))\b'
  health:
    - '{i}(?: an?)? (?:\w+ ){0,2}(?:allergic|intolerant|diabetic|vegan|vegetarian|pescatarian|co?eliac|pregnant|asthmatic|colou?r-?blind|deaf|blind|dyslexic|epileptic|sober)\b'
    - '{i} (?:have|has|got|get|suffer from|developed|been diagnosed with) (?:\w+ ){0,4}(?:allerg\w+|intolerance|diabetes|asthma|co?eliac|epilepsy|hypertension|high blood pressure|arthritis|migraines|disability|sensitivity|sickness|phobia)\b'
    - '\bmy (?:\w+ ){1,2}(?:is|are|has|have) (?:\w+ ){0,3}(?:allergic|allergy|intolerant|diabetic)\b|\bmy (?:\w+ ){0,2}(?:allerg\w+|intolerance|dietary restrictions?)\b'
    - '{i} (?:{not} (?:eat|drink|consume|digest|tolerate)|(?:keep|eat|eat only|only eat) (?:kosher|halal)|(?:follow|on|adhere to|stick to) an? [\w ,-]{0,40}diet|use a wheelchair)\b'
    - '\b(?:doctor|dentist|dietitian|physio\w*|gp) (?:said|says|told me|wants me)\b.{0,20}\b(?:no|not|never|avoid|stop|cut|off)\b'
    - '\b(?:gives?|makes?) me (?:hives|a rash|migraines|sick|ill|nauseous)\b|{start}(?:allergic to|\w+ allergy)\b'
  # A taste or a principle, strong enough to rule options out.
  preference:
    - '{i} (?:prefer|dislike|hate|detest|despise|loathe|avoid|refuse|insist|oppose|object|boycott|steer clear|stay away|rather|only|exclusively|never)\b'
    - '{i} {not} (?:\w+ly |ever |want to )?(?:like|enjoy|want|care for|stand|bear|use|wear|buy|watch|read|play|listen|drive|fly|travel|consider|believe|trust|support|do|handle|participate|engage|attend|stay|go|tolerate|own)\b'
    - '{i} (?:not (?:\w+ ){0,2}(?:interested|into|fan|keen|fond|comfortable|willing|open)|(?:\w+ )?(?:afraid|terrified|scared|opposed|against|averse|uncomfortable|uninterested|sensitive|committed to|prone to|unable to))\b'
    - '\bi\b.{0,120}\b(?:and|so|but) (?:\w+ly |would |want to |try to )?(?:prefer|avoid|dislike|hate|refuse|only|never|cannot|can''t|will not|won''t)\b'
    - '{i} (?:can''?t|can ?not|can only) (?:manage|climb|walk|have|take|be|sit|sleep|afford|focus|swim|lift|stomach|deal)\b|{i} (?:require|get (?:\w+ly )?(?:anxious|dizzy|\w*sick|nauseous|overwhelmed|bored|distracted|claustrophobic)|strict\w*|can only)\b'
    - '\b(?:i|my)\b.{0,30}\b(?:aversion|preference|distaste|dislike|fear of|no interest|zero interest|no desire|no patience)\b'
    - '{i} find .{3,80}\b(?:too \w+|boring|distracting|annoying|\w+ing and|un\w+(?:ing|able|ful|ive|ant)|dis\w+ing|overwhelming|stressful|tedious|ineffective|frustrating)\b'
    - '{i} (?:learn|work|study|focus) (?:best|better)\b|\b(?:is|are) (?:a must|essential|a deal-?breaker|non-negotiable|not my thing)\b|{start}(?:not a fan of|can''t stand)\b'
  liking:
    - '{i} (?:love|like|enjoy|adore|value|prioriti[sz]e|usually|believe in|struggle with|(?:a )?(?:\w+ )?(?:fan|advocate|believer|supporter)|passionate|into)\b'
    - '\bmy favou?rite\b'
  # "I love those ideas" and "I'd like to know" are talk about the talk, not tastes.
  reaction:
    - '\b(?:love|like|enjoy|prefer)(?: all(?: of)?)? (?:to (?:know|hear|learn|ask|see|get|explore|try)|th(?:at|is|ese|ose)|it|your?|how|the (?:\w+ )?(?:ideas?|sound|suggestions?|options?))\b'
    - '\b(?:i|we)(?:''d| would) (?:\w+ly |also )?(?:like|love)\b|\bnever (?:thought|knew|heard|realized|considered|tried|been)\b'
  identity:
    - '{i} (?:work (?:as|at|for|in)|live (?:with|alone)|\d{1,3} years old|married|retired|study|speak)\b'
    - '{start}(?:i''m|i am) an? (?:\w+ ){0,2}(?:\w+(?:er|ist|ian|or|ant|ent)|nurse|chef)\b'
  decision: ['{i} (?:decided|chose|chosen|settled on|agreed|go(?:ing)? with|picked|opted)\b', '{start}let''s (?:go with|use|stick with)\b']
  negation: ['\b(?:not|no|never|none|without|cannot|except|unless)\b|n''t\b']
  limit:
    - '\b(?:no (?:later|earlier|more|less) than|at (?:most|least|the latest)|under|below|within|max(?:imum)?|min(?:imum)?|up to|only|must|exactly|or (?:else )?cancel|otherwise|deadline|budget|has to|needs? to be)\b'
  correction:
    - '{start}(?:actually|sorry|oops|wait|no,|nope|correction|my (?:bad|mistake)|hold on|update:)'
    - '\b(?:instead|i meant?|make (?:it|that|them)|(?:change|switch|update|correct|move|push|bump|raise|lower)d? (?:\w+ ){0,4}to|scratch that|on second thoughts?|typo|should (?:be|have been|read)|rather than|is now|has changed|was wrong|got (?:it|that) wrong)\b'
    - ', not (?:the )?\S+(?: \S+)?$'
  # Stands right before a value that is no longer wanted.
  rejection: ['\b(?:not|instead of|rather than)(?: the| an?)? \W?$']
  # A whole reply that adds nothing to what it answers.
  acknowledgement: ['^\W*(?:(?:ok|okay|noted|got it|sure|understood|of course|will do|all right)\W*)+$']
  refusal: ['\b(?:sorry|afraid|unfortunately|can''?t|can ?not|unable|not able|won''t|not possible|not allowed)\b']
  # Narrows an earlier value without saying that it was wrong.
  amendment: ['\b(?:only|just) \W?\d']
  kind_of_value: ['\b(?:colou?r|size|amount|price|quantity|time|date|day|number|hm+|oh|change|switch)\b']
  addition: ['\b(?:another|also|second|other|additional|as well|too)\b']
  withdrawal:
    - '\b(?:never ?mind|nvm|forget (?:it|that|about|the)|scrap (?:it|that|the)|call it off|don''?t bother|disregard|no longer (?:want|need)|i take (?:it|that) back|withdraw (?:my|the|that))\b'
    - '\b(?:don''?t|do not) (?:want|need)\b.{0,40}\b(?:any ?more|after all)\b|\b(?:keep|keeping|hang on to|hold on to)\b.{0,30}\bafter all\b|\bchanged my mind\b|\bi''?ll (?:just )?keep (?:it|them)\b'
    - '{start}(?:actually\W+)?(?:cancel|drop|skip) (?:it|that|the|my|this)\b|\byou can stop\b|\bno need to\b.{0,40}\bany ?more\b'
  condition: ['\b(?:if|unless|otherwise|in case)\b|, or\b']
  reminder: ['\b(?:don''?t|do not|never) forget\b']
  follow_up: ['\b(?:again|instead|each|both|either|cheaper|better|so far|in total|altogether)\b|{start}(?:and|so|then)\b.{0,30}$|\b(?:i|we)\b.*\bthe\b']
  called_off: ['\b(?:cancell?ed|withdrawn|void(?:ed)?|refunded|closed|aborted)\b']
  temporary: ['\b(?:for now|for today|just (?:for )?this (?:once|time|one)|temporar(?:y|ily)|for the moment|for the time being|one-time|verification code|otp|today only)\b']
  unfinished: ['\b(?:still (?:need|have) to|to-?do|not (?:yet|done)|haven''t (?:\w+ ){1,4}yet|remind me to|follow up|get back to (?:you|me)|come back to (?:this|that) later)\b']
  closing: ['\b(?:that''?s (?:all|it|everything)|that (?:is|will be|would be) all|all (?:done|set|sorted)|thanks?(?: you)?\W+(?:done|bye|solved)|problem solved|good ?bye|bye)\b']
  new_topic:
    - '\b(?:(?:another|different|new|separate|unrelated|next) (?:question|topic|subject|note|matter|issue)|chang(?:e|ing) (?:of |the )?(?:topics?|subjects?)|switch(?:ing)? (?:topics?|gears|subjects?)|moving on|something (?:else|different)|unrelated|now (?:about|for|let''s|i need|i want|tell me about)|let''s talk about)\b'
  return:
    - '{start}(?:(?:anyway|now|let''?s|let me|(?:can|could) we|i(?:''d like| want) to)\W+)*(?:(?:(?:go|going|get|getting|come|coming|circle|circling|switch|jump) )?back to|returning to|revisit)\b|\b(?:return|back) to (?:the|my|our) (?:earlier|previous|first|original)'
  pointer: ['\b(?:(?:go(?:ing)? |com(?:e|ing) |circl(?:e|ing) |get(?:ting)? )?back to|returning to|revisit|(?:earlier|previous|first|original|last) (?:question|topic|subject|thing|conversation|chat|discussion)s?|earlier|(?:i|we|you) (?:were |was )?(?:discuss|talk|ask|mention|agree|settl|decid)(?:e?d|ing)|the (?:details|information|specifics)|anyway)\b']
  first_topic: ['\b(?:first|original|initial) (?:question|topic|thing|issue|request)\b']
  anaphora: ['\b(?:it|its|that|this|these|those|them|they|one|ones|the same|he|she|then)\b', '{start}(?:yes|no|yeah|sure|why)\b']
  your_words: ['\byou(?: had| have|''ve)? (?:\w+ly )?(?:said|told|gave|mentioned|recommended|suggested|provided|proposed|wrote|listed|quoted)\b|\bdid you (?:say|tell|give|mention|recommend|suggest)\b|\byour (?:earlier|previous|last) \w+']
  paste:
    - '\b(?:readme|document|docs?|article|e-?mail|letter|logs?|text|passage|file|page|post|transcript|excerpt|snippet|results?|output|contract|policy|guide|manual|following|pasted?|pasting|forwarded|says|reads|wrote|translate|summari[sz]e|proofread)\b[^.!?:]{0,50}:\s*$'
    - '\b(?:here(?:''s| is| are)|below is|pasting|i pasted)\b.{0,40}\b(?:readme|document|article|e-?mail|letter|logs?|text|file|transcript|excerpt)\b'
  document: ['\b(?:readme|document|article|excerpt|transcript|pasted?|pasting|says|reads|wrote|translate|proofread)\b']
  # The message hands over a text, which may be anywhere in it.
  about_a_text:
    - '\b(?:summari[sz]e|tl;?dr|translate|proofread|paraphrase|rewrite|fact-?check)\W+(?:(?:this|that|these|it|please|the (?:following|above|below))\b|$)|\btl;?dr\b|\bsumm(?:ari[sz]e|ary)\W*:'
    - '\b(?:this|these|that|following|above|below|attached|an?|the) (?:\w+ )?(?:article|web ?page|page|site|website|blog|post|document|passage|excerpt|snippet|notice|text|message|newsletter|thread)s?\b.{0,40}(?:[?:]|\b(?:says?|reads|mean|about|above|below)\b)'
    - '\b(?:i|we) (?:just )?(?:found|read|saw|got|received|copied|pasted|came across) (?:this|the following)\b|\b(?:pasted|forwarded|copied from|search results?|the above)\b'
    - '\bwhat (?:does|do you (?:think|make) (?:of|about)) this\b|\bis this (?:true|legit\w*|real|safe|a scam)\b'
  reported: ['\b(?:says?|said|states|reads|wrote|writes|according to|claims)\b']
  # Requests that chat front ends make about a conversation rather than in it.
  side_request:
    - '\b(?:generate|create|write|give|suggest|provide|come up with|make)\b.{0,80}\b(?:title|tags|follow-?up questions|search quer(?:y|ies))\b.{0,120}\b(?:chat|conversation|dialog(?:ue)?|thread)\b'
    - '{start}(?:generate|create|write|suggest|give) (?:me )?an? (?:[\w,-]+ ){0,4}title ?(?:\W*$|:)'
    - '\b(?:chat|conversation)\b[\s\S]{0,160}\ba (?:concise|short|brief)[\w ,-]{0,20} title\b'
    - '\btitle generator|\b(?:title|name) (?:for )?(?:this|the) (?:chat|conversation)\b|\b(?:chat|conversation)\b.{0,60}\b(?:as|in|into|with) a (?:\w+ ){0,3}title\b'
  speech: ['\b(?:sa(?:y|id)|ask(?:ed)?|t(?:ell|old)|wr[io]te|mention(?:ed)?|answer(?:ed)?|repeat|quote|recall|remember|gave|give|what was)\b.*\b(?:(?:in|at|from|on|of) (?:turn|message|round)|(?:my|your|the) \w+ (?:turn|message|question|thing))|^\W*(?:in|at|back in|from) (?:turn|message|round)\b']
  turn_reference:
    - '\b(?:turn|message|round) (?:number |no\.? ?|#)?(\d+|one|two|three|four|five|six|seven|eight|nine|ten)\b'
    - '\b(first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|\d+)(?:st|nd|rd|th)? (?:turn|message|round|question|thing i)\b'

numerals: {one: 1, two: 2, three: 3, four: 4, five: 5, six: 6, seven: 7, eight: 8, nine: 9, ten: 10, first: 1, second: 2,
           third: 3, fourth: 4, fifth: 5, sixth: 6, seventh: 7, eighth: 8, ninth: 9, tenth: 10}
abbreviations: [mr, mrs, ms, dr, prof, st, ave, rd, 'no', vs, e.g, i.e, jr, sr, mt, approx, apt, u.s, a.m, p.m]

# "my locker code is 4411" names its own key.
keys: ['\b(?:my|our|the) (?:new |current )?((?:[a-z]+ ){0,2}[a-z]+)(?:''s| is) (?:now |actually )?\W?[\w-]*\d']

values:
  date:
    - '\b{month}\.? \d{1,2}(?:st|nd|rd|th)?\b(?:,? \d{4}\b)?'
    - '\b\d{1,2}(?:st|nd|rd|th)? (?:of )?{month}\b(?:,? \d{4}\b)?'
    - '\b(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|tomorrow|the \d{1,2}(?:st|nd|rd|th))\b'
  address:
    - '\b\d{1,5}[a-z]? (?:[a-z0-9]+ ){1,3}(?:street|st|avenue|ave|road|rd|lane|ln|drive|boulevard|blvd|court|terrace|square)\b'
  time: ['\b\d{1,2} ?[ap]m\b', '\b(?:noon|midnight)\b']
  amount: ['\b\d(?:[\d,.]*\d)? ?(?:dollars?|euros?|pounds?|bucks|yuan|usd|eur|gbp|rmb|k)\b']
  number: ['\b(?:(?:two|three|four|five|six|seven|eight|nine|ten|twelve|fifteen|twenty|thirty|fifty)(?: (?:hundred|thousand))?)\b']
  colour: ['\b(?:red|black|white|blue|green|yellow|pink|purple|gr[ae]y|brown|silver|beige|navy|orange)\b']
  size: ['\bsize (x{0,3}[sl]|m|small|medium|large)\b']

fields:
  name:
    single: true
    patterns: ['\bmy name{is}([a-z][\w''-]+(?-i:(?: [A-Z][\w''-]+){0,3}))', '\bcall me {proper}', '{start}(?:i''m|i am|this is) {proper}(?:[,.!]| and\b| from\b| btw\b| by the way\b| here\b|$)']
  city:
    single: true
    patterns: ['\b(?:i|we)(?:''m|''re| am| are|''ve| have)?(?: \w+ly| now| just)? (?:live in|living in|based in|located in|moved to|based out of) ([a-z][\w-]+(?-i:(?: [A-Z]\w+){0,2}))', '\bmy city{is}([a-z][\w -]{1,30})', '\b(?:i''m|i am|we''re|we are) (?:in|from) {proper}', '{start}(?:(?:based|living) in|(?:hi|hello|greetings|writing) from) {proper}']
  address:
    single: true
    patterns: ['\b(?:my|our|the) (?:new |shipping |delivery |home )?address{is}([^;!?]{5,120})', '\b(?:ship|deliver|send)(?: \w+){0,2} to ((?:(?:flat|apt|unit|suite|room) \w+,? )?\d+[a-z]? [a-z][^;!?]{3,120})', '\bi live at ([^;!?]{5,120})']
  phone:
    single: true
    patterns: ['\b(?:my (?:new )?(?:phone|mobile|cell|number)(?: number)?{is}|(?:reach|call|text) me (?:at|on) )([+(]?\d[\d ().-]{5,18}\d)']
  email:
    patterns: ['\b(?:my (?:new )?e-?mail(?: address)?{is}|(?:reach|e-?mail|contact) me at )([\w.+-]+@[\w-]+(?:\.[\w-]+)+)']
  user_id:
    single: true
    patterns: ['\b(?:user|customer|member(?:ship)?|account|client) ?(?:id|number|no\.?|name)(?:{is}| ){id}']
  order_number:
    single: false
    patterns: ['\b(?:order|booking|reservation|confirmation|tracking){number}(?:{is}| )#?([a-z]{0,12}[-_]?\w*\d[\w-]{2,})']
  ticket:
    single: false
    patterns: ['\b(?:ticket|case|issue|incident|claim|ref|reference){number}(?:{is}| )#?([a-z]{0,12}[-_]?\w*\d[\w-]{2,})']
  invoice_title:
    single: true
    patterns:
      - '\binvoice (?:title|header|heading|name){is}([^;!?]{2,100})'
      - '\b(?:invoices?|bill|receipts?)\b(?: \w+){0,4} (?:out to|addressed to|issued to|in the name of) ([^;!?]{2,100})'
      - '\b(?:invoice|bill) (?:it |this |that )?to ([^;!?]{2,100})'
      - '\binvoice\b.{0,20}\buse ([^;!?]{2,100}) as the (?:title|name|header)'
      - '\bput ([^;!?]{2,100}) on the (?:invoice|receipt)'
  budget:
    single: false
    patterns: ['\b(?:budget|spend (?:up to|at most|more than|over)|price limit)\b[^\d.;]{0,24}(\d(?:[\d,.]*\d)?|\w+ (?:hundred|thousand))', '\b(?:max(?:imum)?|under|below|at most|no more than|not over) [$€£]?(\d(?:[\d,.]*\d)?)(?: ?(?:dollars|euros|pounds|bucks|yuan)|[,;.]|$)']
  deadline:
    single: false
    patterns: ['\b(?:no later than|not later than|deadline(?:{is}| of )|due (?:by|on)|(?:arrives?|delivered|here|done|ready|need it) (?:by|before)) ?([^,;!?]{3,40})', '\b(?:by|before) (\d{1,2}(?::\d\d| ?[ap]m)[^,;!?]{0,20})']
  tier:
    single: true
    patterns:
      - '(?:{start}|\b(?:want|need|like|take|give me|show me|get me|go (?:for|with)|after|just|only|me) )(?:the |your |something )(?:very |absolute )?(cheap(?:est)?|least expensive|lowest[ -]priced?|most (?:affordable|expensive)|top[ -]of[ -]the[ -](?:line|range)|premium|high(?:est)?[ -](?:end|quality))\b'
      - '\b(?:the|your) (?:very |absolute )?(best)(?: (?:one|model|option))?(?: (?:that )?you(?:''ve| have| got| sell| offer)| available| money can|\W*$|, please)'
      - '\b(?:as (cheap) as possible|(?:price|money|cost) (is no object|doesn''t matter|is not an issue))\b'
  request_type:
    single: false
    patterns: ['\b(?:want|like|need|request(?:ing)?|start|get|please)(?: to| an?)? (refund|return|exchange|replace(?:ment)?|repair|complain(?:t)?|upgrade)\b']
  task:
    single: false
    patterns: ['\b(?:the|my|our|your) (?:task|goal|job){is}(.{5,200})', '{start}((?:implement|refactor|migrate|fix) .{5,200})']
  stack:
    single: false
    patterns: ['\b(?:we(?:''re| are)? (?:use|using|on)|i(?:''m| am)? (?:use|using)|stack{is}|written in|built (?:with|on)) ?((?-i:[A-Z])[\w.+#-]+|python|typescript|rust|go|java|node|react|postgres|pytest|pnpm|uv)\b']
