<a:theme xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main" name="Convoke">
  <a:themeElements>
    <a:clrScheme name="Convoke">
      <a:dk1><a:srgbClr val="22272E"/></a:dk1>
      <a:lt1><a:srgbClr val="FFFFFF"/></a:lt1>
      <a:dk2><a:srgbClr val="1F3A5F"/></a:dk2>
      <a:lt2><a:srgbClr val="EEF2F7"/></a:lt2>
      <a:accent1><a:srgbClr val="2F6DB5"/></a:accent1>
      <a:accent2><a:srgbClr val="E8873A"/></a:accent2>
      <a:accent3><a:srgbClr val="3A9E7A"/></a:accent3>
      <a:accent4><a:srgbClr val="C9504D"/></a:accent4>
      <a:accent5><a:srgbClr val="8467B8"/></a:accent5>
      <a:accent6><a:srgbClr val="D9B23C"/></a:accent6>
      <a:hlink><a:srgbClr val="2F6DB5"/></a:hlink>
      <a:folHlink><a:srgbClr val="8467B8"/></a:folHlink>
    </a:clrScheme>
    <a:fontScheme name="Convoke">
      <a:majorFont><a:latin typeface="Arial"/><a:ea typeface="Microsoft YaHei"/><a:cs typeface=""/></a:majorFont>
      <a:minorFont><a:latin typeface="Arial"/><a:ea typeface="Microsoft YaHei"/><a:cs typeface=""/></a:minorFont>
    </a:fontScheme>
    <a:fmtScheme name="Convoke">
      <a:fillStyleLst>
        <a:solidFill><a:schemeClr val="phClr"/></a:solidFill>
        <a:solidFill><a:schemeClr val="phClr"/></a:solidFill>
        <a:solidFill><a:schemeClr val="phClr"/></a:solidFill>
      </a:fillStyleLst>
      <a:lnStyleLst>
        <a:ln w="9525"><a:solidFill><a:schemeClr val="phClr"/></a:solidFill></a:ln>
        <a:ln w="9525"><a:solidFill><a:schemeClr val="phClr"/></a:solidFill></a:ln>
        <a:ln w="9525"><a:solidFill><a:schemeClr val="phClr"/></a:solidFill></a:ln>
      </a:lnStyleLst>
      <a:effectStyleLst>
        <a:effectStyle><a:effectLst/></a:effectStyle>
        <a:effectStyle><a:effectLst/></a:effectStyle>
        <a:effectStyle><a:effectLst/></a:effectStyle>
      </a:effectStyleLst>
      <a:bgFillStyleLst>
        <a:solidFill><a:schemeClr val="phClr"/></a:solidFill>
        <a:solidFill><a:schemeClr val="phClr"/></a:solidFill>
        <a:solidFill><a:schemeClr val="phClr"/></a:solidFill>
      </a:bgFillStyleLst>
    </a:fmtScheme>
  </a:themeElements>
</a:theme>
